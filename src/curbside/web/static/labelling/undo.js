// Undo. The server keeps the history, so nothing is lost to a reload, a restart or a failed request.

import { button } from "../dom.js";

/** Undo goes by the letter Z, as in other programs. A layout with no Latin letters uses the key where QWERTY has Z. */
export function isUndoShortcut(event) {
  const isZ = /^[ -~]$/.test(event.key) ? event.key.toLowerCase() === "z" : event.code === "KeyZ";
  return isZ && (event.ctrlKey || event.metaKey) && !event.shiftKey && !event.altKey;
}

/** Undoes the latest action, and passes the server's description of what it restored to `showUndone`. */
export async function undoLastAction(session, showUndone) {
  const { action, description, from_this_tab: fromThisTab } = await session.get("undo", { tab: session.tabId });
  const question = `This tab has nothing to undo. The last action, in another tab or a command, ${description}. Undo that?`;
  if (!fromThisTab && !confirm(question)) return session.showStatus("Nothing was undone");

  async function keepAction() {
    await session.post("keep", { action });
    session.showStatus(`Kept: ${description}`);
  }

  const undone = await session.post("undo", { action }).catch((error) => {
    if (error.conflict) error.actionButton = button("", () => session.enqueueChange(keepAction), "Keep it, and let undo go further back");
    throw error;
  });
  session.showStatus(`Undone: ${description}`);
  await showUndone(undone);
}
