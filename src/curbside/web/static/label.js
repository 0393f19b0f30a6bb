// The page: its screens, its keys and the progress beside them.

import { applyScreen } from "./apply.js";
import { browseScreen } from "./browse.js";
import { classesScreen } from "./classes.js";
import { bar, count, el, empty, fill, percent } from "./dom.js";
import { gridScreen } from "./grid.js";
import { reviewScreen } from "./review.js";
import { get, report, session, undo } from "./session.js";
import { singleScreen } from "./single.js";

const SCREENS = {
  label: ["Label", singleScreen],
  grid: ["Grid", gridScreen],
  review: ["Review", reviewScreen],
  browse: ["Browse", browseScreen],
  classes: ["Classes", classesScreen],
  apply: ["Apply", applyScreen],
};
const [main, progress, tasks, nav] = ["screen", "progress", "tasks", "screens"].map((id) => document.getElementById(id));
let current = {};
let drawnFor, offline;

function show() {
  const { photos, classes } = session.state;
  const asked = location.hash.slice(1);
  const name = asked in SCREENS ? asked : classes.length < 2 && photos ? "classes" : "label";
  fill(nav, Object.entries(SCREENS).map(([id, [title]]) => el(id === name ? "a.here" : "a", { href: `#${id}` }, title)));
  const root = el("div", { id: `${name}-screen` });
  fill(main, root);
  current = {};
  if (name !== "classes" && !photos) {
    fill(root, empty("No photos yet", el("p", {}, "Add some in another terminal, and they will appear here:"),
      el("code", {}, "curbside add photos/"), el("p", {}, "Give it the same -w as this command, if you gave one.")));
  } else if (["label", "grid", "apply"].includes(name) && classes.length < 2) {
    fill(root, empty("This task needs two classes or more", el("a", { href: "#classes" }, "Name its classes")));
  } else {
    if (name === "classes") history.replaceState(null, "", "#classes");
    current = SCREENS[name][1](root);
  }
}

function drawProgress(state) {
  const { accuracy, classes, target } = state;
  const labelled = classes.reduce((sum, own) => sum + own.count, 0);
  const listed = classes.length > 30 ? classes.toSorted((a, b) => a.count - b.count) : classes;
  fill(progress,
    el("h3", {}, "Live accuracy"),
    el("b.figure", { id: "accuracy" }, accuracy ? percent(accuracy.value) : "–"),
    el("p.soft", {}, accuracy
      ? `Likely ${percent(accuracy.low)} to ${percent(accuracy.high)}, from ${count(accuracy.n, "random photo")} kept apart.`
      : labelled > 60 ? "Not known yet. It needs five labels from the random share that is kept apart." : "Shown after about 30 labels, from a random share that is kept apart."),
    el("h3", {}, "Progress"),
    el("p", { id: "labelled" }, `${labelled.toLocaleString("en")} of ${count(state.photos, "photo")} labelled`),
    state.by_model > 0 && el("p.soft", {}, `${state.by_model.toLocaleString("en")} more are model-labelled.`),
    state.wanted < state.photos && el("p.soft", {}, `${count(state.photos - state.wanted, "unusable photo")} passed over.`),
    listed.map((own) => el("div.goal", {}, el("span.clip", { title: own.name }, own.name),
      el("span.soft", {}, `${own.count.toLocaleString("en")}/${target}`), bar(own.count / target))),
  );
  const notices = state.problems.map((text) => el("p.notice", {}, text));
  if (state.seen < state.wanted && !notices.length) {
    notices.push(el("p.notice", {}, `The model has looked at ${state.seen.toLocaleString("en")} of `
      + `${count(state.wanted, "photo")}. You can label meanwhile.`));
  }
  progress.prepend(...notices);
}

session.refresh = async () => {
  const state = await get("state");
  const changed = JSON.stringify(state) !== JSON.stringify(session.state);
  Object.assign(session, { state, task: state.task });
  if (changed) drawProgress(state);
  const outline = JSON.stringify([state.photos > 0, state.tasks, state.classes.map((own) => own.name)]);
  if (outline === drawnFor) return current.tick?.();
  drawnFor = outline;
  document.title = `${state.task} · Curbside`;
  fill(tasks, state.tasks.map((name) => el("option", { value: name }, name)), el("option", { value: "" }, "New task…"));
  tasks.value = state.task;
  show();
};

async function poll() {
  try {
    await session.refresh();
    if (offline) report(null);
    offline = false;
  } catch (error) {
    offline = true;
    report(error);
  }
  setTimeout(poll, 1000);
}

tasks.onchange = () => {
  const name = tasks.value || prompt("What is to be labelled? For example: colour")?.trim();
  if (name) location.href = `/?${new URLSearchParams({ task: name })}`;
  else tasks.value = session.task;
};
addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const typing = event.target.matches("input, textarea") && event.target.value !== "";
  if ((event.ctrlKey || event.metaKey) && event.code === "KeyZ" && !typing) {
    event.preventDefault();
    undo();
  } else if (!event.ctrlKey && !event.metaKey && !event.altKey && !event.repeat && !typing && !event.target.matches("select")) {
    if (current.onKey?.(event)) event.preventDefault();
  }
});
// A clicked button would keep the focus, and take the next Enter for itself.
addEventListener("click", (event) => event.detail && event.target.closest("button, nav a")?.blur());
poll();
