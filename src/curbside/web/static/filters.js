// The form that filters and searches in Browse.

import { el, fill, select } from "./dom.js";
import { get, report, session } from "./session.js";

const VIEWS = ["front", "rear", "left", "right", "front-left", "front-right", "rear-left", "rear-right"];

// `values` are the form's earlier contents by name. `onChange` is given the name of the control that changed.
export function filterForm(values, onChange) {
  const choice = (name, title, options) => select({ name, ariaLabel: title }, [["", title], ...options]);
  const bound = (name, value) => el("input.short", { name, type: "number", min: 0, max: 100, value, ariaLabel: `${name} confidence` });
  const fieldValues = el("datalist", { id: "field-values" });
  const form = el("form.row.filters", {},
    el("input.grow", { name: "words", type: "search", placeholder: "Search in words: a red estate in snow", ariaLabel: "Search" }),
    el("input", { name: "file_name", type: "search", placeholder: "File name", ariaLabel: "File name" }),
    choice("field", "Any field", session.state.fields), el("input", { name: "value", placeholder: "equals…", ariaLabel: "Value" }), fieldValues,
    choice("verdict", "Any verdict", [["yes", "usable"], ["no", "not usable"]]),
    choice("view", "Any view", VIEWS),
    choice("split", "Any split", ["train", "validation", "test"]),
    choice("label", "Any label", session.state.classes.map(({ name }) => name)),
    choice("source", "Any source", ["person", "imported", "model", ["none", "no label"]]),
    el("label.soft", {}, "Confidence ", bound("lowest", 0), " to ", bound("highest", 100), " %"));
  form.elements.value.setAttribute("list", fieldValues.id);
  for (const [name, value] of Object.entries(values)) {
    const control = form.elements[name];
    control.value = value;
    if (control.selectedIndex === -1) control.value = ""; // The class has been renamed or deleted.
  }

  form.onsubmit = (event) => event.preventDefault();
  form.onchange = ({ target }) => {
    if (target.name === "field") form.elements.value.value = "";
    onChange(target.name);
    if (target.name === "field" && target.value) {
      get("values", { field: target.value }).then((common) => fill(fieldValues, common.map((value) => el("option", { value }))), report);
    }
  };
  return { element: form, values: () => Object.fromEntries(new FormData(form)) };
}
