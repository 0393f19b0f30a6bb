// A task's classes: adding, describing, renaming and merging them.

import { button, el, fill } from "./dom.js";
import { change, post, session } from "./session.js";

export function classesScreen(root) {
  const { classes, views, target, usable_only: usableOnly, task } = session.state;
  const edit = (path, body) => change(() => post(path, body).then(session.refresh));

  function rename(old, input) {
    const name = input.value.trim();
    const other = classes.find((own) => own.name !== old && own.name.toLowerCase() === name.toLowerCase());
    if (other && !confirm(`Merge “${old}” into “${other.name}”? Its labels become “${other.name}”.`)) input.value = old;
    else edit("rename", { old, new: name });
  }

  const rows = classes.map(({ name, description }) => el("div.row", {},
    el("input", { value: name, ariaLabel: `Name of ${name}`, disabled: views, onchange: (event) => rename(name, event.target) }),
    !views && el("input.grow", { value: description, ariaLabel: `Description of ${name}`, placeholder: "What it looks like, if the name doesn't say",
      onchange: (event) => edit("classes", { classes: { [name]: event.target.value || name } }) })));
  const added = el("textarea", { rows: 4, placeholder: "One class on each line", ariaLabel: "New classes" });
  const add = () => edit("classes", { classes: Object.fromEntries(added.value.split("\n").filter((line) => line.trim()).map((line) => [line, ""])) });
  const aim = () => edit("aims", { target: Number(wanted.value), usable_only: usable.checked });
  const wanted = el("input.short", { type: "number", min: 1, value: target, onchange: aim });
  const usable = el("input", { type: "checkbox", checked: usableOnly, onchange: aim });
  fill(root, el("div.sheet", {},
    el("h2", {}, `Classes of “${task}”`),
    el("p.soft", {}, views
      ? "These are triage's classes, and are fixed. For others, choose “New task…” at the top."
      : "Names and descriptions give the first suggestions. Edit a name to rename its class; give it another's name to merge the two."),
    views ? el("p", {}, classes.map((own) => own.name).join(", ")) : [...rows, added, button(".primary", add, "Add classes")],
    el("h2", {}, "Aims"),
    el("label.row", {}, wanted, "labels wanted for each class"),
    !views && el("label.row", {}, usable, "Pass over photos that triage found unusable"),
    classes.length > 1 && el("p", {}, el("a", { href: "#label" }, "Go on to label"))));
  return {};
}
