#!/bin/bash
# Each trial adds one line, so two trials in one sandbox would fail.
if [ "$(cat /srv/work/total.txt)" = 42 ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
