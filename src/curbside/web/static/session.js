// What the screens share: the server, the task's state and the undo stack.

export const session = {
  task: new URLSearchParams(location.search).get("task") ?? "",
  state: null,
  refresh: async () => {},
};
// Kept over a reload, so that the photos held for this tab come back to it.
export const browser = (sessionStorage.browser ??= Math.random().toString(36).slice(2));

const [problem, saved, undoButton] = ["problem", "saved", "undo"].map((id) => document.getElementById(id));
const steps = [];
let busy = false;

export const address = (path, query = {}) => `/api/${path}?${new URLSearchParams({ task: session.task, ...query })}`;
export const get = (path, query) => request(address(path, query));
export const post = (path, body = {}) =>
  request(address(path), { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("Curbside isn't answering. Start `curbside label` again: every label shown as saved is safe.");
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `The request failed (${response.status}).`);
}

export function report(error) {
  problem.textContent = error?.message ?? "";
  problem.hidden = !error;
}

// One change at a time: a key pressed meanwhile was meant for a photo that isn't on screen yet.
export async function change(work) {
  if (busy) return;
  busy = true;
  try {
    await work();
    report(null);
  } catch (error) {
    saved.textContent = "";
    report(error);
  } finally {
    busy = false;
  }
}

// Returns once the server has committed. `restore` puts the screen back after an undo.
export async function save(path, body, message, restore) {
  const { undo: key } = await post(path, body);
  remember(message, async () => {
    await post("undo", { key });
    await restore();
  });
}

export function remember(message, revert) {
  steps.push(revert);
  saved.textContent = message;
  undoButton.disabled = false;
}

export const undo = () =>
  change(async () => {
    const revert = steps.pop();
    undoButton.disabled = !steps.length;
    if (!revert) return;
    await revert();
    saved.textContent = "Undone";
  });

undoButton.onclick = undo;
