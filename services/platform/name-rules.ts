// The rules for names that callers choose. A refusal names the one rule that was broken.
import { z } from 'zod';

/** What one kind of name may be, besides ASCII letters and digits. */
export interface NameRules {
  readonly maxLength: number;
  /** @default true */
  readonly allowsUpperCase?: boolean;
  /** The other characters that it may have. */
  readonly signs: string;
  /** The ends at which it needs a letter or a digit. @default both */
  readonly plainEnds?: readonly ('start' | 'end')[];
}

/** The name of a namespace, and one label of a host name. */
export const DNS_LABEL: NameRules = { maxLength: 63, allowsUpperCase: false, signs: '-' };

/** A Kubernetes label's value, and its key after any prefix. */
export const LABEL_NAME: NameRules = { maxLength: 63, signs: '-_.' };

const isLetterOrDigit = (character = ''): boolean => /^[a-z0-9]$/i.test(character);

/** The first rule that a name breaks, in words that follow the field's name. */
export function nameProblem(name: string, rules: NameRules): string | undefined {
  const { maxLength, allowsUpperCase = true, signs, plainEnds = ['start', 'end'] } = rules;
  if (name === '') return 'cannot be empty';
  if (name.length > maxLength) return `must be at most ${maxLength} characters`;
  const stray = [...name].find((each) =>
    isLetterOrDigit(each) ? !allowsUpperCase && /[A-Z]/.test(each) : !signs.includes(each),
  );
  if (stray) {
    const letters = allowsUpperCase ? 'letters' : 'lower-case letters';
    const allowed = [letters, 'digits', ...[...signs].map((sign) => `"${sign}"`)];
    const list = `${allowed.slice(0, -1).join(', ')} and ${allowed.at(-1)}`;
    return `may have only ${list}, not ${JSON.stringify(stray)}`;
  }
  const end = plainEnds.find((each) => !isLetterOrDigit(name.at(each === 'start' ? 0 : -1)));
  return end && `must ${end} with a letter or a digit`;
}

/** The schema of a name that keeps to these rules. */
export const nameField = (rules: NameRules) =>
  z.string().superRefine((name, context) => {
    const problem = nameProblem(name, rules);
    if (problem) context.addIssue(problem);
  });
