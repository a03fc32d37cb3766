import { defineConfig } from 'vite';

export default defineConfig({
  root: import.meta.dirname,
  build: {
    outDir: '../../../build/console',
    emptyOutDir: true,
    // The first browsers with CSS's `light-dark()`, which every colour is written in.
    target: ['chrome123', 'firefox125', 'safari17.5'],
    // The content security policy allows no `data:` address.
    assetsInlineLimit: 0,
    modulePreload: { polyfill: false },
    reportCompressedSize: false,
  },
});
