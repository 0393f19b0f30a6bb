// The answer buttons of any task but triage's. A few classes get number keys, and many get a search field.

import { button, el, kbd, link, setChildren } from "../dom.js";
import { percent } from "../format.js";
import { MatchList, searchClasses } from "./class_search.js";

const MAX_NUMBERED_CLASSES = 9;

/** Creates the buttons, which call `onChoose(label)`. Returns `element`, `showSuggestions(photo)` and `onKey(event)`. */
export function classButtons(session, onChoose) {
  return (session.state.classes.length > MAX_NUMBERED_CLASSES ? searchableButtons : numberedButtons)(session, onChoose);
}

const confidencesByClass = (photo) => new Map(photo.suggestions.map(({ label, confidence }) => [label, confidence]));

function classButton({ name, description }, { isHighlighted, confidence, shortcut, onChoose }) {
  return button(isHighlighted ? ".answer.suggested" : ".answer", () => onChoose(name),
    el("span.truncate", { title: description || name }, name, description && el("small", {}, ` ${description}`)),
    confidence !== undefined && el("small", {}, percent(confidence)),
    shortcut && kbd(shortcut));
}

function numberedButtons(session, onChoose) {
  const { classes } = session.state;
  const list = el("div.choices");
  return {
    element: el("div.answers", {}, list),
    showSuggestions(photo) {
      const confidences = confidencesByClass(photo);
      setChildren(list, classes.map((entry, index) => classButton(entry, {
        isHighlighted: entry.name === photo.suggestions[0]?.label, confidence: confidences.get(entry.name), shortcut: index + 1, onChoose,
      })));
    },
    onKey({ code }) {
      const entry = classes.find((_, index) => code === `Digit${index + 1}` || code === `Numpad${index + 1}`);
      if (entry) onChoose(entry.name);
      return Boolean(entry);
    },
  };
}

function searchableButtons(session, onChoose) {
  const placeholder = `Type to find one of ${session.state.classes.length} classes`;
  const input = el("input", { type: "search", placeholder, ariaLabel: "Find a class", oninput: () => search(true) });
  const list = el("div.choices");
  const matchList = new MatchList(input, render, (name) => name && onChoose(name));
  let confidences = new Map();

  function search(highlightFirst) {
    matchList.show(searchClasses(session.state.classes, input.value, confidences), highlightFirst);
  }

  function render() {
    const buttons = matchList.matches.map((entry, index) =>
      classButton(entry, { isHighlighted: index === matchList.highlightedIndex, confidence: confidences.get(entry.name), onChoose }));
    setChildren(list, buttons.length ? buttons : el("p.muted", {}, "No class has that name. Add it under ", link("#classes", "Classes"), "."));
  }

  return {
    element: el("div.answers", {}, input, list),
    showSuggestions(photo) {
      confidences = confidencesByClass(photo);
      input.value = "";
      search(confidences.size > 0);
      input.focus();
    },
    onKey(event) {
      if (event.key.length === 1) input.focus(); // The browser then types the character into the field.
      return false;
    },
  };
}
