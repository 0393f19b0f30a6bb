// Formatting of numbers and shell commands as text.

export const formatNumber = (number) => number.toLocaleString("en");
export const percent = (fraction) => `${Math.round(100 * fraction)}%`;
export const pluralise = (number, noun) => `${formatNumber(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Joins words into a command that can be pasted into a POSIX shell, quoting those that need it. */
export function shellCommand(words) {
  const safeWord = /^[\w./:-][\w@=./:-]*$/;
  return words.map((word) => (safeWord.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
}
