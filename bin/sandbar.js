#!/usr/bin/env node
// The command lies among the sources that it builds the images from: see scripts/pack.mjs.
import '../build/source/build/cli/main.js';
