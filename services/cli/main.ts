// The `sandbar` command.
import { printError } from './output.ts';
import { normalizeArguments, program } from './program.ts';

// `npm run` moves to the checkout, but the user's paths are relative to where they were.
if (process.env.npm_lifecycle_event === 'sandbar') process.chdir(process.env.INIT_CWD ?? '.');

try {
  const words = normalizeArguments(process.argv.slice(2));
  await (await program(words)).parseAsync(words, { from: 'user' });
} catch (error) {
  // A ConnectError's `message` begins with its code, and its `rawMessage` does not.
  const { message, rawMessage = message } = error as Error & { rawMessage?: string };
  printError(rawMessage || message);
}
