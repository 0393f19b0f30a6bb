// Finding a class by typing parts of its name or description, in any order and with or without punctuation.

import { session } from "./session.js";

const LISTED = 12;

export const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().replace(/\s+/g, " ").trim();
const unpunctuated = (text) => plain(text.replace(/\p{P}/gu, ""));

// The best matches come first. `confidences` are the model's, by class, and order the matches that are equally good.
export function findClasses(text, confidences = new Map()) {
  const typed = unpunctuated(text);
  const words = typed.split(" ");

  function rank({ name }) {
    const spelling = unpunctuated(name);
    const hasWholeWords = words.every((word) => spelling.split(" ").includes(word));
    return 32 * (name === text) + 16 * (plain(name) === plain(text)) + 8 * (spelling === typed)
      + 4 * spelling.startsWith(typed) + 2 * hasWholeWords + (confidences.get(name) ?? 0);
  }

  return session.state.classes
    .filter(({ name, description }) => {
      const searched = unpunctuated(`${name} ${description}`);
      return words.every((word) => searched.includes(word));
    })
    .map((match) => [rank(match), match]).sort(([first], [second]) => second - first)
    .slice(0, LISTED).map(([, match]) => match);
}

// The position in a list of `length` matches after an arrow key, or undefined for any other key.
export function afterArrowKey(event, position, length) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  return step && Math.max(0, Math.min(length - 1, position + step));
}
