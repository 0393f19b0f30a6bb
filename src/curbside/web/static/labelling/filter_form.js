// The form that filters and searches photos in Browse. Its controls are named after the parameters of /api/browse.

import { el, options, setChildren } from "../dom.js";

/** Creates the form, with `initialValues` by control name. `onChange` is given the name of the control that changed. */
export function filterForm(session, initialValues, onChange) {
  const dropDown = (name, title, choices) => el("select", { name, ariaLabel: title }, options([["", title], ...choices]));
  const percentInput = (name, value) => el("input.short", { name, type: "number", min: 0, max: 100, value, ariaLabel: `${name} confidence` });
  const commonValues = el("datalist", { id: "field-values" });
  const form = el("form.row.filters", {},
    el("input.grow", { name: "words", type: "search", placeholder: "Describe a photo: red car in snow", ariaLabel: "Search" }),
    el("input", { name: "file_name", type: "search", placeholder: "File name", ariaLabel: "File name" }),
    dropDown("field", "Any field", session.state.fields),
    el("input", { name: "value", placeholder: "equals…", ariaLabel: "Value" }), commonValues,
    dropDown("verdict", "Any verdict", [["yes", "usable"], ["no", "not usable"]]),
    dropDown("view", "Any view", session.state.view_names),
    dropDown("split", "Any split", ["train", "validation", "test"]),
    dropDown("label", "Any label", session.classNames),
    dropDown("source", "Any source", ["person", "imported", "model", ["none", "no label"]]),
    el("label.muted", {}, "Confidence ", percentInput("lowest", 0), " to ", percentInput("highest", 100), " %"));
  form.elements.value.setAttribute("list", commonValues.id);
  for (const [name, value] of Object.entries(initialValues)) {
    const control = form.elements[name];
    control.value = value;
    if (control.selectedIndex === -1) control.value = ""; // The class has been renamed or deleted.
  }

  form.onsubmit = (event) => event.preventDefault();
  form.onchange = ({ target }) => {
    if (target.name === "field") form.elements.value.value = "";
    onChange(target.name);
    if (target.name === "field" && target.value) {
      session.get("values", { field: target.value }).then((values) => setChildren(commonValues, options(values)), session.showError);
    }
  };
  return { element: form, values: () => Object.fromEntries(new FormData(form)) };
}
