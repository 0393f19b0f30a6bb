// A text field that lists the classes that match what is typed. Leaving it never counts as a choice.

import { button, el, fill } from "./dom.js";
import { afterArrowKey, findClasses, plain } from "./finder.js";
import { session } from "./session.js";

// `onEnter` runs when Enter is pressed in the field, and `onPick` when a class in its list is clicked.
export function classField({ value = "", placeholder = "Class", onEnter, onPick }) {
  const input = el("input", { value, placeholder, ariaLabel: "Class", autocomplete: "off" });
  const list = el("div.matches", { hidden: true });
  let [matches, active] = [[], -1];

  function draw() {
    list.hidden = !matches.length;
    fill(list, matches.map(({ name }, position) => Object.assign(
      button(position === active ? ".answer.suggested" : ".answer", () => {
        take(name);
        onPick?.();
      }, el("span.clip", {}, name)), { tabIndex: -1 })));
  }

  function open(text) {
    [matches, active] = [findClasses(text), text.trim() ? 0 : -1];
    draw();
  }

  function close() {
    [matches, active] = [[], -1];
    draw();
  }

  function take(name) {
    input.value = name;
    close();
  }

  input.onfocus = () => {
    input.select();
    open("");
  };
  input.oninput = () => open(input.value);
  input.onblur = close;
  list.onmousedown = (event) => event.preventDefault(); // The field keeps the focus, or the list would close before the click.
  input.onkeydown = (event) => {
    const moved = afterArrowKey(event, active, matches.length);
    if (moved !== undefined) {
      active = moved;
      draw();
    } else if (event.key === "Escape") {
      close();
    } else if (event.key === "Enter" && !event.repeat && !event.isComposing) {
      take(matches[active]?.name ?? input.value);
      onEnter?.();
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  };
  return {
    element: el("div.class-field", {}, input, list),
    typed: () => input.value,
    chosen() {
      const names = session.state.classes.map(({ name }) => name);
      const chosen = names.find((name) => name === input.value) ?? names.find((name) => plain(name) === plain(input.value));
      if (chosen === undefined) throw new Error("Choose one of the task's classes first.");
      return chosen;
    },
  };
}
