// The answers for any other task: number keys for a few classes, and type-to-find for many.

import { button, el, fill, key, percent } from "./dom.js";
import { afterArrowKey, findClasses } from "./finder.js";
import { session } from "./session.js";

const NUMBERED = 9;

export function classPicker(choose) {
  const { classes } = session.state;
  const many = classes.length > NUMBERED;
  const list = el("div.choices");
  const search = el("input", { type: "search", placeholder: `Type to find one of ${classes.length} classes`, ariaLabel: "Find a class" });
  let [suggestions, shown, active] = [[], classes, -1];

  function draw() {
    const confidence = new Map(suggestions.map((suggestion) => [suggestion.label, suggestion.confidence]));
    if (many) shown = findClasses(search.value, confidence);
    const marked = many ? shown[active]?.name : suggestions[0]?.label;
    fill(list, shown.map(({ name, description }, position) =>
      button(name === marked ? ".answer.suggested" : ".answer", () => choose(name),
        el("span.clip", { title: description || name }, name, description && el("small", {}, ` ${description}`)),
        confidence.has(name) && el("small", {}, percent(confidence.get(name))), !many && key(position + 1))),
      !shown.length && el("p.soft", {}, "No class has that name. Add it under ", el("a", { href: "#classes" }, "Classes"), "."));
  }

  search.oninput = () => {
    active = 0;
    draw();
  };
  search.onkeydown = (event) => {
    const moved = afterArrowKey(event, active, shown.length);
    if (moved !== undefined) active = moved;
    else if (event.key !== "Enter") return;
    else if (shown[active] && !event.repeat && !event.isComposing) choose(shown[active].name);
    event.preventDefault();
    event.stopPropagation();
    draw();
  };
  return {
    element: el("div.answers", {}, many && search, list),
    suggest(photo) {
      [suggestions, search.value, active] = [photo.suggestions, "", photo.suggestions.length ? 0 : -1];
      draw();
      if (many) search.focus();
    },
    onKey(event) {
      if (many) return void (event.key.length === 1 && search.focus());
      const chosen = classes[event.code.match(/^(?:Digit|Numpad)(\d)$/)?.[1] - 1];
      if (chosen) choose(chosen.name);
      return Boolean(chosen);
    },
  };
}
