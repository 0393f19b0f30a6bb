// Finding a class by typing parts of its name or description, in any order and with or without punctuation.

const MAX_MATCHES = 12;

/** Removes accents, capitals and extra spaces. */
export const normalise = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().replace(/\s+/g, " ").trim();
const searchKey = (text) => normalise(text.replace(/\p{P}/gu, ""));

/** Returns the classes that contain every word of `text`, best first. The model's `confidences` by name break ties. */
export function searchClasses(classes, text, confidences = new Map()) {
  const query = searchKey(text);
  const words = query.split(" ");

  // Each kind of match outweighs all of the weaker kinds together.
  function score(name) {
    const key = searchKey(name);
    const hasWholeWords = words.every((word) => key.split(" ").includes(word));
    return 32 * (name === text) + 16 * (normalise(name) === normalise(text)) + 8 * (key === query)
      + 4 * key.startsWith(query) + 2 * hasWholeWords + (confidences.get(name) ?? 0);
  }

  return classes
    .filter(({ name, description }) => {
      const key = searchKey(`${name} ${description}`);
      return words.every((word) => key.includes(word));
    })
    .map((match) => ({ ...match, score: score(match.name) }))
    .sort((first, second) => second.score - first.score)
    .slice(0, MAX_MATCHES);
}

/** The matches listed under a search field, one of which may be highlighted. The arrow keys and Enter operate it. */
export class MatchList {
  matches = [];
  highlightedIndex = -1;
  #render;

  /** `render()` draws the list. `onEnter(name)` is given the highlighted class, or undefined if there is none. */
  constructor(input, render, onEnter) {
    this.#render = render;
    input.addEventListener("keydown", (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!step && event.key !== "Enter") return;
      if (step) this.#update(this.matches, Math.max(0, Math.min(this.matches.length - 1, this.highlightedIndex + step)));
      else if (!event.repeat && !event.isComposing) onEnter(this.matches[this.highlightedIndex]?.name);
      event.preventDefault();
      event.stopPropagation();
    });
  }

  show(matches, highlightFirst) {
    this.#update(matches, highlightFirst ? 0 : -1);
  }

  #update(matches, highlightedIndex) {
    this.matches = matches;
    this.highlightedIndex = highlightedIndex;
    this.#render();
  }
}
