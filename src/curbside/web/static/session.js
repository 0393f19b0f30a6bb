// What the screens share: the task's state, requests to the server, and the order of changes.

import { fill, quoted } from "./dom.js";
import { tab } from "./tab.js";

export const session = {
  task: new URLSearchParams(location.search).get("task") ?? "",
  state: null,
  refresh: async () => {},
};

const [problem, saved] = ["problem", "saved"].map((id) => document.getElementById(id));
let lastChange = Promise.resolve();
let [pendingChanges, startedChanges] = [0, 0];

export const address = (path, query = {}) => `/api/${path}?${new URLSearchParams({ task: session.task, ...query })}`;
export const get = (path, query) => request(address(path, query));
export const post = (path, body = {}) => request(address(path),
  { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify({ tab, ...body }) });

// A command for the terminal that works on this app's workspace.
export function command(...words) {
  const workspace = session.state?.workspace;
  return ["curbside", ...words, ...(workspace ? ["-w", workspace] : [])].map(quoted).join(" ");
}

// A refusal because something has changed meanwhile has a `conflict`, which lists the photos as they are now.
async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    const restart = command("label", session.task || "TASK", ...(session.state?.address_options ?? []));
    throw new Error(`Curbside isn't answering. Start it again with \`${restart}\`. Every label shown as saved is safe.`);
  });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({}));
  const invalid = Array.isArray(body.detail) && body.detail.map(({ loc, msg }) => `${loc.at(-1)}: ${msg}.`).join(" ");
  const message = invalid || (body.detail ?? `The request failed (${response.status}).`);
  throw Object.assign(new Error(message), { conflict: response.status === 409 ? body : null });
}

export function report(error) {
  fill(problem, error?.message, error?.remedy);
  problem.hidden = !error;
}

export function announce(message) {
  saved.textContent = saved.title = message;
}

// Runs `work` after the changes that are under way.
export function queueChange(work) {
  pendingChanges++;
  startedChanges++;
  const fail = (error) => {
    announce("");
    report(error);
  };
  lastChange = lastChange.then(work).then(() => report(null), fail).finally(() => pendingChanges--);
  return lastChange;
}

// Drops `work` if a change is under way, because its key was meant for a photo that isn't on screen yet.
export function change(work) {
  if (!pendingChanges) queueChange(work);
}

// Gives what `read` fetches, or null if a change overlapped it, in which case the answer may be out of date.
export async function betweenChanges(read) {
  if (pendingChanges) return null;
  const before = startedChanges;
  const answer = await read();
  return before === startedChanges ? answer : null;
}

// Labels photos, each against the version that was shown. `onConflict` updates the screen if the server refuses.
export async function saveAnswer(photos, answer, onConflict) {
  const versions = Object.fromEntries(photos.map((photo) => [photo.id, photo.version]));
  await post("answer", { photos: Object.keys(versions), versions, ...answer }).catch(async (error) => {
    if (error.conflict) await onConflict(error.conflict);
    throw error;
  });
  announce(`Saved: ${photos.length === 1 ? "" : `${photos.length.toLocaleString("en")} photos as `}${answer.label}`);
}
