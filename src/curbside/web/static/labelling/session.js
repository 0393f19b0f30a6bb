// The object that every screen is given: the task's state, requests to the server, and the queue of changes.

import { setChildren } from "../dom.js";
import { formatNumber, shellCommand } from "../format.js";
import { KeyboardLayout } from "./keyboard_layout.js";
import { RepeatGuard } from "./repeat_guard.js";

/** The server stores the Label screen's answers under this screen name. Other screens use their own names. */
export const STORED_LABEL_SCREEN = "queue";

/**
 * Returns the id under which the server keeps this tab's leases on photos and its actions to undo.
 *
 * The id must survive a reload, but a duplicated tab must not inherit it. Both get a copy of the session storage, so
 * the id is kept there only while the page is not showing.
 */
function claimTabId() {
  const tabId = sessionStorage.getItem("tab") ?? crypto.getRandomValues(new Uint32Array(3)).join("-");
  sessionStorage.removeItem("tab");
  addEventListener("pageshow", () => sessionStorage.removeItem("tab"));
  addEventListener("pagehide", () => sessionStorage.setItem("tab", tabId));
  return tabId;
}

export class Session {
  tabId = claimTabId();
  taskName = new URLSearchParams(location.search).get("task") ?? "";
  /** This is the latest response of /api/state. */
  state = null;
  keyboardLayout = new KeyboardLayout();
  repeatGuard = new RepeatGuard();
  /** Browse keeps these while other screens are shown. `selection` maps a photo's id to the version of its label. */
  browse = { selection: new Map(), filters: {}, similarTo: null, page: 0 };

  #onStateChange;
  #lastChange = Promise.resolve();
  #pendingChanges = 0;
  #startedChanges = 0;

  /** `onStateChange(state, previousState)` is called whenever the task's state differs from the last one. */
  constructor(onStateChange) {
    this.#onStateChange = onStateChange;
  }

  get classNames() {
    return this.state.classes.map(({ name }) => name);
  }

  get isTriageTask() {
    return this.state.views;
  }

  setState(state) {
    const previousState = this.state;
    this.state = state;
    this.taskName = state.task;
    if (JSON.stringify(state) !== JSON.stringify(previousState)) this.#onStateChange(state, previousState);
  }

  async refreshState() {
    this.setState(await this.get("state"));
  }

  /** Returns the URL of an API route for the current task. */
  url(route, query = {}) {
    return `/api/${route}?${new URLSearchParams({ task: this.taskName, ...query })}`;
  }

  get(route, query) {
    return this.#request(this.url(route, query));
  }

  post(route, fields = {}) {
    const body = JSON.stringify({ tab: this.tabId, ...fields });
    return this.#request(this.url(route), { method: "POST", headers: { "content-type": "application/json" }, body });
  }

  /** Returns the response's JSON, or throws. After a 409, the error's `conflict` lists the photos as they are now. */
  async #request(url, options) {
    const response = await fetch(url, options).catch(() => {
      const restart = this.cliCommand("label", this.taskName || "TASK", ...(this.state?.address_options ?? []));
      throw new Error(`Curbside isn't answering. Start it again with \`${restart}\`. Every label shown as saved is safe.`);
    });
    if (response.ok) return response.json();
    const body = await response.json().catch(() => ({}));
    let message = body.detail ?? `The request failed (${response.status}).`;
    // FastAPI reports invalid fields as a list.
    if (Array.isArray(message)) message = message.map(({ loc, msg }) => `${loc.at(-1)}: ${msg}.`).join(" ");
    throw Object.assign(new Error(message), { conflict: response.status === 409 ? body : null });
  }

  /** Returns a `curbside` command, to paste into a terminal, that works on this app's workspace. */
  cliCommand(...words) {
    const workspace = this.state?.workspace;
    return shellCommand(["curbside", ...words, ...(workspace ? ["-w", workspace] : [])]);
  }

  /** Shows an error in the banner, with its `actionButton` if it has one, or hides the banner when given null. */
  showError = (error) => {
    const banner = document.getElementById("error");
    setChildren(banner, error?.message, error?.actionButton);
    banner.hidden = !error;
  };

  /** Shows a short message in the header, such as what has just been saved. */
  showStatus(message) {
    Object.assign(document.getElementById("status"), { textContent: message, title: message });
  }

  /** Runs the async function `change` after those that are under way, and shows its error if it fails. */
  enqueueChange(change) {
    this.#pendingChanges++;
    this.#startedChanges++;
    const onFailure = (error) => {
      this.showStatus("");
      this.showError(error);
    };
    this.#lastChange = this.#lastChange.then(change).then(() => this.showError(null), onFailure).finally(() => this.#pendingChanges--);
  }

  /** Runs `change` unless another is under way, in which case its input was meant for a photo not yet on screen. */
  changeIfIdle(change) {
    if (!this.#pendingChanges) this.enqueueChange(change);
  }

  /** Returns the result of `read`, or null if a change overlapped it, which may have made the result out of date. */
  async readIfIdle(read) {
    if (this.#pendingChanges) return null;
    const startedBefore = this.#startedChanges;
    const result = await read();
    return startedBefore === this.#startedChanges ? result : null;
  }

  /** Labels photos, each against the version that was shown. If the server refuses, `onConflict` updates the screen. */
  async saveAnswer(photos, answer, onConflict) {
    const versions = Object.fromEntries(photos.map((photo) => [photo.id, photo.version]));
    try {
      await this.post("answer", { photos: Object.keys(versions), versions, ...answer });
    } catch (error) {
      if (error.conflict) await onConflict(error.conflict);
      throw error;
    }
    this.showStatus(photos.length === 1 ? `Saved: ${answer.label}` : `Saved: ${formatNumber(photos.length)} photos as ${answer.label}`);
  }
}
