// A text field that completes class names from a drop-down list. Leaving the field never counts as a choice.

import { button, el, setChildren } from "../dom.js";
import { MatchList, normalise, searchClasses } from "./class_search.js";

/** Creates the field. `onEnter` runs when Enter is pressed in it, and `onClick` when a class in its list is clicked. */
export function classInput(session, { value = "", placeholder = "Class", onEnter, onClick }) {
  const input = el("input", { value, placeholder, ariaLabel: "Class", autocomplete: "off" });
  const dropDown = el("div.matches", { hidden: true });
  const matchList = new MatchList(input, render, (name) => complete(name ?? input.value, onEnter));
  const open = (text) => matchList.show(searchClasses(session.state.classes, text), text.trim() !== "");
  const close = () => matchList.show([], false);

  function render() {
    dropDown.hidden = !matchList.matches.length;
    setChildren(dropDown, matchList.matches.map(({ name }, index) => {
      const classes = index === matchList.highlightedIndex ? ".answer.suggested" : ".answer";
      return Object.assign(button(classes, () => complete(name, onClick), el("span.truncate", {}, name)), { tabIndex: -1 });
    }));
  }

  function complete(name, callback) {
    input.value = name;
    close();
    callback?.();
  }

  input.onfocus = () => {
    input.select();
    open("");
  };
  input.oninput = () => open(input.value);
  input.onblur = close;
  input.onkeydown = (event) => {
    if (event.key === "Escape") close();
  };
  // The field must keep the focus, or the list would close before the click arrives.
  dropDown.onmousedown = (event) => event.preventDefault();
  return {
    element: el("div.class-input", {}, input, dropDown),
    text: () => input.value,
    /** Returns the class that the field names, or throws if it names none. */
    requireClass() {
      const names = session.classNames;
      const className = names.find((name) => name === input.value) ?? names.find((name) => normalise(name) === normalise(input.value));
      if (className === undefined) throw new Error("Choose one of the task's classes first.");
      return className;
    },
  };
}
