// One photo at a time. The next few are fetched and decoded ahead, so that a key waits only for the commit.

import { button, count, el, empty, fill, key, percent, quoted } from "./dom.js";
import { viewPad } from "./pad.js";
import { classPicker } from "./picker.js";
import { browser, change, post, remember, report, save, session } from "./session.js";
import { stage } from "./stage.js";

const AHEAD = 4;

export function singleScreen(root) {
  const queue = [];
  const answers = (session.state.views ? viewPad : classPicker)(answer);
  const picture = stage(correctBox);
  const [caption, verdict] = [el("p.soft.clip"), el("div.verdict")];
  const layout = el("div.single", {},
    el("div.viewer", {}, picture.element, caption),
    el("div.panel", {}, verdict, answers.element,
      el("div.row", {}, button("", skip, "Skip ", key("→")), el("span.soft", {}, "Drag on the photo to correct its box."))));
  let [shown, filling, skipped] = [null, false, 0];

  async function refill() {
    if (filling || queue.length >= AHEAD || !root.isConnected) return;
    filling = true;
    try {
      const next = await post("next", { browser, held: queue.map((photo) => photo.id), number: AHEAD - queue.length });
      skipped = next.skipped;
      await Promise.all(next.photos.map(async (photo) => {
        photo.image = el("img", { src: `/photos/${photo.id}`, alt: "This photo can no longer be read. Skip it." });
        await photo.image.decode().catch(() => {});
      }));
      queue.push(...next.photos.filter((photo) => !queue.some((held) => held.id === photo.id)));
      filling = false;
      if (queue[0] !== shown) draw();
      if (next.photos.length) refill();
    } catch (error) {
      filling = false;
      report(error);
    }
  }

  function draw() {
    const photo = (shown = queue[0]);
    if (!photo) return fill(root, finished());
    if (!layout.isConnected) fill(root, layout);
    layout.dataset.photo = photo.id;
    picture.show(photo);
    fill(caption, [photo.name, ...photo.fields.map((pair) => pair.join(": "))].join(" · "));
    const [best] = photo.suggestions;
    fill(verdict, best
      ? button(".primary", accept, el("span.clip", {}, `${best.label} · ${percent(best.confidence)}`), key("Enter"))
      : el("p.soft", {}, photo.blind ? "A random check of the model, so it suggests nothing." : "No suggestion yet."));
    answers.suggest(photo);
  }

  function finished() {
    return empty("Nothing left to ask",
      el("p", {}, "Every photo has a label, is a copy of one that has, or is open in another tab."),
      skipped > 0 && button(".primary", () => change(() => post("unskip").then(refill)), `Show the ${count(skipped, "skipped photo")}`),
      session.state.wanted < session.state.photos && el("p", {}, "Unusable photos are passed over: see ", el("a", { href: "#classes" }, "Classes"), "."),
      el("p", {}, el("a", { href: "#review" }, "Review the labels"), ", then train on them:"),
      el("code", {}, `curbside train --label ${quoted(session.task)}`));
  }

  function advance(photo) {
    queue.splice(queue.indexOf(photo), 1);
    if (queue.length) draw();
    else fill(root, el("p.soft", {}, "Loading…"));
    shown = queue[0] ?? null;
    refill();
  }

  function putBack(photo) {
    queue.splice(0, queue.length, photo, ...queue.filter((held) => held.id !== photo.id));
    draw();
  }

  function answer(label, reason = null) {
    const photo = shown;
    if (!photo) return;
    change(async () => {
      await save("answer", { photos: [photo.id], label, reason, screen: "queue" }, `Saved: ${label}`, () => putBack(photo));
      advance(photo);
    });
  }

  function accept() {
    const label = shown?.suggestions[0]?.label;
    if (label !== undefined) answer(label, session.state.views && label === "unusable" ? shown.reason : null);
  }

  function skip() {
    const photo = shown;
    if (!photo) return;
    change(async () => {
      await post("skip", { photos: [photo.id] });
      remember("Skipped", () => putBack(photo));
      advance(photo);
    });
  }

  function correctBox(box) {
    const [photo, before] = [shown, shown.box];
    change(async () => {
      await save("box", { photo: photo.id, box }, "Saved: the box", () => putBack(Object.assign(photo, { box: before })));
      picture.show(Object.assign(photo, { box }));
    });
  }

  refill();
  return {
    tick: refill,
    onKey(event) {
      const action = { Enter: !event.target.matches("button, a") && accept, ArrowRight: skip }[event.key];
      if (!action) return answers.onKey(event);
      action();
      return true;
    },
  };
}
