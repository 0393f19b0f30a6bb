// Undo. The server keeps the history, so nothing here is lost to a reload, a restart or a failed request.

import { button } from "./dom.js";
import { announce, get, post, queueChange } from "./session.js";
import { tab } from "./tab.js";

// `show` is given the server's account of what was undone, and puts it on screen.
export const undo = (show) => queueChange(async () => {
  const { action, description, from_this_tab: fromThisTab } = await get("undo", { tab });
  const question = `This tab has nothing to undo. The last action, in another tab or a command, ${description}. Undo that?`;
  if (!fromThisTab && !confirm(question)) return announce("Nothing was undone");
  const undone = await post("undo", { action }).catch((error) => {
    const keep = () => queueChange(() => post("keep", { action }).then(() => announce(`Kept: ${description}`)));
    if (error.conflict) error.remedy = button("", keep, "Keep it, and let undo go further back");
    throw error;
  });
  announce(`Undone: ${description}`);
  await show(undone);
});
