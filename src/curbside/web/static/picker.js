// The answers for any other task: number keys for a few classes, and type-to-find for many.

import { button, el, fill, key, percent } from "./dom.js";
import { session } from "./session.js";

const NUMBERED = 9;
const LISTED = 12;
const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().trim();

export function classPicker(choose) {
  const { classes } = session.state;
  const many = classes.length > NUMBERED;
  const list = el("div.choices");
  const search = el("input", { type: "search", placeholder: `Type to find one of ${classes.length} classes`, ariaLabel: "Find a class" });
  let [suggestions, shown, active] = [[], classes, -1];

  function draw() {
    const confidence = new Map(suggestions.map((own) => [own.label, own.confidence]));
    const typed = plain(search.value);
    if (many) {
      const rank = ({ name }) => 4 * (plain(name) === typed) + 2 * plain(name).startsWith(typed) + (confidence.get(name) ?? 0);
      shown = classes.filter((own) => plain(`${own.name} ${own.description}`).includes(typed))
        .sort((a, b) => rank(b) - rank(a)).slice(0, LISTED);
    }
    const marked = many ? shown[active]?.name : suggestions[0]?.label;
    fill(list, shown.map(({ name, description }, at) =>
      button(name === marked ? ".answer.suggested" : ".answer", () => choose(name),
        el("span.clip", { title: description || name }, name, description && el("small", {}, ` ${description}`)),
        confidence.has(name) && el("small", {}, percent(confidence.get(name))), !many && key(at + 1))),
      !shown.length && el("p.soft", {}, "No class has that name. Add it under ", el("a", { href: "#classes" }, "Classes"), "."));
  }

  search.oninput = () => {
    active = 0;
    draw();
  };
  search.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) active = Math.max(0, Math.min(shown.length - 1, active + step));
    else if (event.key !== "Enter") return;
    else if (shown[active] && !event.repeat) choose(shown[active].name);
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

// A field that finds a class as one types, for screens that label several photos at once.
export function classField(value = "") {
  const names = session.state.classes.map((own) => own.name);
  const input = el("input", { value, placeholder: "Class", ariaLabel: "Class", onfocus: () => input.select() });
  input.setAttribute("list", "class-names");
  document.getElementById("class-names")?.remove();
  document.body.append(el("datalist", { id: "class-names" }, names.map((name) => el("option", { value: name }))));
  input.chosen = () => {
    const name = names.find((own) => own === input.value) ?? names.find((own) => plain(own) === plain(input.value));
    if (name === undefined) throw new Error("Choose one of the task's classes first.");
    return name;
  };
  return input;
}
