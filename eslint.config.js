import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import ts from 'typescript-eslint';
import { importDirection } from './scripts/import-direction.js';
import { noImportCircle } from './scripts/no-import-circle.js';

export default defineConfig(
  { ignores: ['build/', 'dist/', 'imports/', '**/gen/'] },
  js.configs.recommended,
  ts.configs.recommended,
  {
    plugins: {
      sandbar: {
        rules: { 'import-direction': importDirection, 'no-import-circle': noImportCircle },
      },
    },
    // `tsc` knows the globals for the source, and a test that lacks one fails.
    rules: {
      'no-undef': 'off',
      'sandbar/import-direction': 'error',
      'sandbar/no-import-circle': 'error',
      // `const { a: _a, ...rest }` is how to leave a field out.
      '@typescript-eslint/no-unused-vars': ['error', { ignoreRestSiblings: true }],
      eqeqeq: ['error', 'smart'],
      'no-restricted-syntax': [
        'error',
        {
          selector: 'SpreadElement > :matches(ObjectExpression, ArrayExpression).argument',
          message: 'Write the members out, on as many lines as the formatter likes.',
        },
        {
          selector: 'VariableDeclarator[id.type="ArrayPattern"] > ArrayExpression.init',
          message: 'Declare each variable by itself.',
        },
        {
          selector:
            'CallExpression[callee.property.name=/^(startsWith|endsWith|includes|match)$/]:matches([callee.object.name="reason"], [callee.object.property.name="reason"])',
          message: 'Do not decide by how a reason is spelled: look it up, as in crds/reasons.ts.',
        },
        {
          selector:
            'CallExpression[callee.property.name=/^(test|exec)$/] Identifier[name="reason"]',
          message: 'Do not decide by how a reason is spelled: look it up, as in crds/reasons.ts.',
        },
        {
          selector:
            ':matches(Identifier, JSXIdentifier)[name=/^(dangerouslySetInnerHTML|innerHTML|outerHTML|insertAdjacentHTML|srcdoc)$/]',
          message: 'Render it as text. The console never turns a string into markup.',
        },
      ],
    },
  },
  {
    files: ['{bench,crds,infra,services}/**/*.{ts,tsx}'],
    ignores: ['**/vite.config.ts'],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/await-thenable': 'error',
      '@typescript-eslint/no-floating-promises': 'error',
    },
  },
);
