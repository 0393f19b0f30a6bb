// The page: its screens, its keys and the progress beside them.

import { applyScreen } from "./apply.js";
import { browseScreen } from "./browse.js";
import { classesScreen } from "./classes.js";
import { bar, count, el, empty, fill, percent } from "./dom.js";
import { gridScreen } from "./grid.js";
import { isUndoKey } from "./keyboard.js";
import { reviewScreen } from "./review.js";
import { betweenChanges, command, get, post, report, session } from "./session.js";
import { singleScreen } from "./single.js";
import { undo } from "./undo.js";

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
let offline;

// `undone` is what an undo has just put back, for the screen to show.
function show(undone) {
  const { photos, classes } = session.state;
  const asked = location.hash.slice(1);
  const name = asked in SCREENS ? asked : classes.length < 2 && photos ? "classes" : "label";
  fill(nav, Object.entries(SCREENS).map(([id, [title]]) => el(id === name ? "a.here" : "a", { href: `#${id}` }, title)));
  const root = el("div", { id: `${name}-screen` });
  fill(main, root);
  main.scrollTop = 0;
  current = {};
  if (name !== "classes" && !photos) {
    fill(root, empty("No photos yet", el("p", {}, "Add some in another terminal, and they will appear here:"),
      el("code", {}, command("add", "photos/"))));
  } else if (["label", "grid", "apply"].includes(name) && classes.length < 2) {
    fill(root, empty("This task needs two classes or more", el("a", { href: "#classes" }, "Name its classes")));
  } else {
    if (name === "classes") history.replaceState(null, "", "#classes");
    current = SCREENS[name][1](root, undone);
  }
}

function drawProgress(state) {
  const { accuracy, classes, target } = state;
  const labelled = classes.reduce((sum, entry) => sum + entry.count, 0);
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
    listed.map((entry) => el("div.goal", {}, el("span.clip", { title: entry.name }, entry.name),
      el("span.soft", {}, `${entry.count.toLocaleString("en")}/${target}`), bar(entry.count / target))),
  );
  const notices = state.problems.map((text) => el("p.notice", {}, text));
  if (state.seen < state.wanted && !notices.length) {
    notices.push(el("p.notice", {}, `The model has looked at ${state.seen.toLocaleString("en")} of `
      + `${count(state.wanted, "photo")}. You can label meanwhile.`));
  }
  progress.prepend(...notices);
}

function takeState(state) {
  const previous = session.state;
  const changed = (part) => !previous || JSON.stringify(part(state)) !== JSON.stringify(part(previous));
  Object.assign(session, { state, task: state.task });
  if (!changed((whole) => whole)) return;
  drawProgress(state);
  current.update?.();
  if (changed((whole) => whole.tasks)) {
    document.title = `${state.task} · Curbside`;
    fill(tasks, state.tasks.map((name) => el("option", { value: name }, name)), el("option", { value: "" }, "New task…"));
    tasks.value = state.task;
  }
  // Drawing a screen anew discards what the user has done on it, so that is the last resort.
  if (current.update) return;
  if (changed(({ photos, classes }) => [photos > 0, classes.length < 2])) show();
  else if (changed(({ classes }) => classes.map(({ name }) => name))) (current.onClassesChanged ?? show)();
}

session.refresh = async () => takeState(await get("state"));

// Goes to the screen where an undone action was taken.
async function showUndone(undone) {
  const hash = undone.screen === "queue" ? "#label" : `#${undone.screen}`;
  if (!undone.photos.length) await session.refresh();
  if (location.hash === hash && current.update) return;
  if (location.hash !== hash) history.pushState(null, "", hash);
  show(undone);
}

// Keeps the photos on screen from being handed to another tab, and takes away any that another tab has now.
async function renewLeases() {
  const screen = current;
  const held = screen.held?.() ?? [];
  const renewal = held.length && await betweenChanges(() => post("hold", { held }));
  if (screen === current && renewal?.lost?.length) screen.onLost(renewal.lost);
}

async function poll() {
  try {
    const state = await betweenChanges(() => get("state"));
    if (state) takeState(state);
    await renewLeases();
    await current.tick?.();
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
document.getElementById("undo").onclick = (event) => undo(showUndone);
addEventListener("hashchange", () => show());
addEventListener("keydown", (event) => {
  const { target } = event;
  const typing = target.matches("input:not([type=range], [type=checkbox]), textarea") && target.value !== "";
  // Text that has been typed but not yet saved is the browser's to undo. A class field holds nothing worth keeping.
  const hasDraft = typing && target.value !== target.defaultValue && !target.matches(".class-field input, [type=search]");
  if (isUndoKey(event) && !hasDraft) {
    event.preventDefault();
    if (!event.repeat) undo(showUndone);
  } else if (!event.ctrlKey && !event.metaKey && !event.altKey && !event.repeat && !typing && !event.target.matches("select")) {
    if (current.onKey?.(event)) event.preventDefault();
  }
});
// A clicked button would keep the focus, and take the next Enter for itself.
addEventListener("click", (event) => event.detail && event.target.closest("button, nav a")?.blur());
poll();
