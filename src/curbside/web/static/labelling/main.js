// The labelling page's entry point. It shows one screen at a time, routes keys to it, and polls the server.
//
// A screen is a function `(root, session, undone)` that renders into `root`. If an undo has just led to the screen,
// `undone` describes what was restored. The function returns an object with any of these hooks:
//
//   onKey(event)        handles a key press, and returns whether it used the key
//   onPoll()            is called once a second
//   onStateChange()     updates the screen in place; a screen that has this hook is never rendered again
//   onClassesChanged()  updates the screen in place; without it, the screen is rendered again
//   leasedPhotos()      returns the ids of the photos that no other tab may be given
//   onLeasesLost(ids)   removes the photos that another tab has taken or labelled

import { el, emptyState, link, options, setChildren } from "../dom.js";
import { applyScreen } from "./apply_screen.js";
import { browseScreen } from "./browse_screen.js";
import { classesScreen } from "./classes_screen.js";
import { gridScreen } from "./grid_screen.js";
import { labelScreen } from "./label_screen.js";
import { renderProgress } from "./progress_panel.js";
import { reviewScreen } from "./review_screen.js";
import { STORED_LABEL_SCREEN, Session } from "./session.js";
import { isUndoShortcut, undoLastAction } from "./undo.js";
import { workingSetPanel } from "./working_set_panel.js";

const POLL_MILLISECONDS = 1000;
const SCREENS = {
  label: { title: "Label", render: labelScreen, needsClasses: true },
  grid: { title: "Grid", render: gridScreen, needsClasses: true },
  review: { title: "Review", render: reviewScreen },
  browse: { title: "Browse", render: browseScreen },
  classes: { title: "Classes", render: classesScreen },
  apply: { title: "Apply", render: applyScreen, needsClasses: true },
};

class LabellingPage {
  #session = new Session((state, previousState) => this.#onStateChange(state, previousState));
  #taskSelect = document.getElementById("tasks");
  #updateWorkingSetPanel = workingSetPanel(document.getElementById("working-set"), this.#session);
  /** These are the hooks of the screen that is showing. */
  #screen = {};

  start() {
    this.#taskSelect.onchange = () => this.#switchTask();
    document.getElementById("undo").onclick = () => this.#undo();
    addEventListener("hashchange", () => this.#showScreen());
    addEventListener("keydown", (event) => this.#onKey(event));
    // A clicked button would keep the focus, and take the next Enter for itself.
    addEventListener("click", (event) => event.detail && event.target.closest("button, nav a")?.blur());
    this.#poll(false);
  }

  /** Renders the screen that the URL's fragment names, or a message if the task is not ready for that screen. */
  #showScreen(undone) {
    const hasPhotos = this.#session.state.photos > 0;
    const hasClasses = this.#session.state.classes.length >= 2;
    let name = location.hash.slice(1);
    if (!Object.hasOwn(SCREENS, name)) name = hasPhotos && !hasClasses ? "classes" : "label";
    setChildren(document.getElementById("screens"), Object.entries(SCREENS).map(([id, { title }]) =>
      el(id === name ? "a.current" : "a", { href: `#${id}` }, title)));
    const root = el("div", { id: `${name}-screen` });
    setChildren(document.getElementById("screen"), root).scrollTop = 0;
    this.#screen = {};
    if (name !== "classes" && !hasPhotos) {
      setChildren(root, emptyState("No photos yet",
        el("p", {}, "Add some in another terminal, and they will appear here:"),
        el("code", {}, this.#session.cliCommand("add", "photos/"))));
    } else if (SCREENS[name].needsClasses && !hasClasses) {
      setChildren(root, emptyState("This task needs two classes or more", link("#classes", "Name its classes")));
    } else {
      if (name === "classes") history.replaceState(null, "", "#classes");
      this.#screen = SCREENS[name].render(root, this.#session, undone);
    }
  }

  #onStateChange(state, previousState) {
    const hasChanged = (select) => !previousState || JSON.stringify(select(state)) !== JSON.stringify(select(previousState));
    setChildren(document.getElementById("progress"), renderProgress(state));
    this.#updateWorkingSetPanel();
    if (hasChanged(({ tasks }) => tasks)) {
      document.title = `${state.task} · Curbside`;
      setChildren(this.#taskSelect, options([...state.tasks, ["", "New task…"]])).value = state.task;
    }
    // Rendering a screen again discards what the user has done on it, so that is the last resort.
    if (this.#screen.onStateChange) {
      this.#screen.onStateChange();
    } else if (hasChanged(({ photos, classes }) => [photos > 0, classes.length >= 2])) {
      this.#showScreen();
    } else if (hasChanged(({ classes }) => classes.map(({ name }) => name))) {
      if (this.#screen.onClassesChanged) this.#screen.onClassesChanged();
      else this.#showScreen();
    }
  }

  /** Undoes the latest action, and goes to the screen where it was taken. */
  #undo() {
    this.#session.enqueueChange(() => undoLastAction(this.#session, async (undone) => {
      const hash = undone.screen === STORED_LABEL_SCREEN ? "#label" : `#${undone.screen}`;
      if (!undone.photos.length) await this.#session.refreshState();
      if (location.hash === hash && this.#screen.onStateChange) return;
      if (location.hash !== hash) history.pushState(null, "", hash);
      this.#showScreen(undone);
    }));
  }

  /** Keeps the screen's photos from being given to another tab, and removes any that another tab has taken. */
  async #renewLeases() {
    const screen = this.#screen;
    const leasedIds = screen.leasedPhotos?.() ?? [];
    if (!leasedIds.length) return;
    const renewal = await this.#session.readIfIdle(() => this.#session.post("hold", { held: leasedIds }));
    if (screen === this.#screen && renewal?.lost.length) screen.onLeasesLost(renewal.lost);
  }

  /** Fetches the task's state, and schedules the next poll. A poll that succeeds clears only the error of a poll. */
  async #poll(lastPollFailed) {
    const session = this.#session;
    let failed = false;
    try {
      const state = await session.readIfIdle(() => session.get("state"));
      if (state) session.setState(state);
      await this.#renewLeases();
      await this.#screen.onPoll?.();
      if (lastPollFailed) session.showError(null);
    } catch (error) {
      failed = true;
      session.showError(error);
    }
    setTimeout(() => this.#poll(failed), POLL_MILLISECONDS);
  }

  #switchTask() {
    const name = this.#taskSelect.value || prompt("What is to be labelled? For example: colour")?.trim();
    if (name) location.href = `/?${new URLSearchParams({ task: name })}`;
    else this.#taskSelect.value = this.#session.taskName;
  }

  #onKey(event) {
    const { target } = event;
    const isTyping = target.matches("input:not([type=range], [type=checkbox]), textarea") && target.value !== "";
    // Text that has been typed but not yet saved is the browser's to undo. A search holds nothing worth keeping.
    const hasUnsavedText = isTyping && target.value !== target.defaultValue && !target.matches(".class-input input, [type=search]");
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (isUndoShortcut(event) && !hasUnsavedText) {
      event.preventDefault();
      if (!event.repeat) this.#undo();
    } else if (!hasModifier && !event.repeat && !isTyping && !target.matches("select")) {
      if (this.#screen.onKey?.(event)) event.preventDefault();
    }
  }
}

new LabellingPage().start();
