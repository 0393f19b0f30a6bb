// One photo at a time. The next few are fetched and decoded ahead, so that a key waits only for the commit.

import { button, count, el, empty, fill, key } from "./dom.js";
import { largeImage, photoEditor } from "./editor.js";
import { GLANCE_MILLISECONDS, ignoreAllInput, ignoreRepeats } from "./repeats.js";
import { announce, change, command, post, report, saveAnswer, session } from "./session.js";

const AHEAD = 4;

export function singleScreen(root, undone) {
  const editor = photoEditor("queue", answer, button("", skip, "Skip ", key("→")));
  const storageKey = `queue:${session.task}`;
  let queue = undone?.photos ?? [];
  // The photos that this tab held before a reload, or before it went to another screen.
  let resumed = JSON.parse(sessionStorage.getItem(storageKey) ?? "[]");
  let [shown, filling, skipped] = [null, false, 0];
  const held = () => queue.map((photo) => photo.id);
  const rememberQueue = () => sessionStorage.setItem(storageKey, JSON.stringify([...held(), ...resumed]));

  async function refill() {
    if (filling || queue.length >= AHEAD || !root.isConnected) return;
    filling = true;
    try {
      const next = await post("next", { held: held(), resumed, number: AHEAD - queue.length });
      await Promise.all(next.photos.map((photo) => (photo.image = largeImage(photo)).decode().catch(() => {})));
      if (!root.isConnected) return;
      queue.push(...next.photos);
      [resumed, skipped, filling] = [[], next.skipped, false];
      rememberQueue();
      if (queue[0] !== shown) draw();
      if (next.photos.length) refill();
    } catch (error) {
      filling = false;
      report(error);
    }
  }

  function draw() {
    shown = queue[0];
    if (!shown) fill(root, finished());
    else if (!editor.element.isConnected) fill(root, editor.element);
    editor.show(shown);
  }

  function finished() {
    return empty("Nothing left to ask",
      el("p", {}, "Every photo has a label, is a copy of one that has, or is open in another tab."),
      skipped > 0 && button(".primary", () => change(() => post("unskip").then(refill)), `Show the ${count(skipped, "skipped photo")}`),
      session.state.wanted < session.state.photos && el("p", {}, "Unusable photos are passed over: see ", el("a", { href: "#classes" }, "Classes"), "."),
      el("p", {}, el("a", { href: "#review" }, "Review the labels"), ", then train on them:"),
      el("code", {}, command("train", "--label", session.task)));
  }

  function drop(ids) {
    queue = queue.filter((photo) => !ids.includes(photo.id));
    if (!queue.length) {
      fill(root, el("p.soft", {}, "Loading…"));
      editor.show((shown = null));
    } else if (queue[0] !== shown) {
      draw();
    }
    return refill();
  }

  function advance(photo) {
    const refilled = drop([photo.id]);
    ignoreRepeats(GLANCE_MILLISECONDS.photo, shown ? null : refilled);
  }

  async function answer(photo, given) {
    await saveAnswer([photo], given, () => advance(photo));
    advance(photo);
  }

  function skip() {
    editor.changePhoto(async (photo) => {
      await post("skip", { photos: [photo.id] });
      announce("Skipped");
      advance(photo);
    });
  }

  if (queue.length) draw();
  rememberQueue();
  refill();
  return {
    tick: refill,
    held,
    onLost(ids) {
      if (ids.includes(shown?.id)) {
        announce("That photo was taken up elsewhere, so here is the next");
        ignoreAllInput(3 * GLANCE_MILLISECONDS.photo);
      }
      drop(ids);
    },
    onKey(event) {
      if (event.key !== "ArrowRight") return editor.onKey(event);
      skip();
      return true;
    },
  };
}
