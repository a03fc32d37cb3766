/** Reads lines of `name=value`. `what` names the field in an error. */
export function parsePairs(text: string, what: string): Record<string, string> {
  const pairs = new Map<string, string>();
  for (const [index, line] of text.split(/\r?\n/).entries()) {
    if (!line.trim()) continue;
    const at = line.indexOf('=');
    const name = line.slice(0, Math.max(at, 0)).trim();
    if (!name) throw new Error(`${what}: line ${index + 1} must look like name=value.`);
    if (pairs.has(name)) throw new Error(`${what}: ${name} is given twice.`);
    pairs.set(name, line.slice(at + 1));
  }
  return Object.fromEntries(pairs);
}
