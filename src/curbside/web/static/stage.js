// One photo, as large as it fits, with a box that can be dragged.

import { el, fill } from "./dom.js";

const GRAB_PIXELS = 14;
const SMALLEST_PIXELS = 8;

export function stage(onBox) {
  const outline = el("div.box");
  const frame = el("div.frame");
  let box = null;
  let drag = null; // While the pointer is down, its `edges` are the box so far, or null if that is too small to be meant.

  function draw(edges) {
    outline.hidden = !edges;
    if (edges) outline.style.inset = [edges[1], 1 - edges[2], 1 - edges[3], edges[0]].map((edge) => `${100 * edge}%`).join(" ");
  }

  // Ends any drag, and returns the box that it has made, if any.
  function finishDrag() {
    const edges = drag?.edges ?? null;
    drag = frame.onpointermove = null;
    draw(box);
    return edges;
  }

  frame.onpointercancel = finishDrag;
  frame.onpointerup = () => {
    const edges = finishDrag();
    if (edges) onBox(edges);
  };
  frame.onpointerdown = (down) => {
    down.preventDefault();
    const { left, top, width, height } = frame.getBoundingClientRect();
    const size = [width, height];
    const pointAt = (event) => [(event.clientX - left) / width, (event.clientY - top) / height].map((v) => Math.max(0, Math.min(1, v)));
    const start = pointAt(down);
    const reach = size.map((pixels) => GRAB_PIXELS / pixels);
    // Near an edge or a corner the drag moves that; anywhere else it draws a new box.
    const beside = box && start.every((v, axis) => v > box[axis] - reach[axis] && v < box[axis + 2] + reach[axis]);
    const grabbed = [0, 1, 2, 3].filter((edge) => beside && Math.abs(box[edge] - start[edge % 2]) < reach[edge % 2]);
    const [base, moving] = grabbed.length ? [box, grabbed] : [[...start, ...start], [2, 3]];
    const dragged = (event) => {
      const [x1, y1, x2, y2] = base.map((v, edge) => (moving.includes(edge) ? pointAt(event)[edge % 2] : v));
      return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
    };
    frame.setPointerCapture(down.pointerId);
    drag = { edges: null };
    frame.onpointermove = (event) => {
      const edges = dragged(event);
      const moved = Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > 2;
      const largeEnough = size.every((pixels, axis) => (edges[axis + 2] - edges[axis]) * pixels >= SMALLEST_PIXELS);
      drag.edges = moved && largeEnough ? edges : null;
      draw(edges);
    };
  };
  return {
    element: el("div.stage", {}, frame),
    finishDrag,
    show(photo) {
      finishDrag();
      frame.style.setProperty("--ratio", photo.size[0] / photo.size[1]);
      fill(frame, photo.image, outline);
      draw((box = photo.box));
    },
  };
}
