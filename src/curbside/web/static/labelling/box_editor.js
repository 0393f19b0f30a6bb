// One photo, as large as fits, with a box that the user can draw or resize.
// A box is [left, top, right, bottom] in fractions of the photo, so `edge % 2` is the axis that an edge moves along.

import { el, setChildren } from "../dom.js";

const GRAB_DISTANCE_PIXELS = 14;
const MIN_BOX_PIXELS = 8;
const MIN_DRAG_PIXELS = 2;

/** Returns the edges of `box` that lie within `reach` of `point`. Both of those are [x, y] in fractions of the photo. */
function edgesNear(box, point, reach) {
  const isAtBox = box && point.every((value, axis) => value > box[axis] - reach[axis] && value < box[axis + 2] + reach[axis]);
  return isAtBox ? [0, 1, 2, 3].filter((edge) => Math.abs(box[edge] - point[edge % 2]) < reach[edge % 2]) : [];
}

/** Returns the box that results from moving some of its edges to `point`. Edges that cross are swapped. */
function moveEdges(box, edges, point) {
  const [x1, y1, x2, y2] = box.map((value, edge) => (edges.includes(edge) ? point[edge % 2] : value));
  return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
}

/** Creates the editor. `onBoxDrawn(box)` is called when the user finishes a drag. */
export function boxEditor(onBoxDrawn) {
  const outline = el("div.box");
  const frame = el("div.photo-frame");
  let savedBox = null;
  let draggedBox = null; // This stays null while a drag is too small to be deliberate.

  function drawOutline(box) {
    outline.hidden = !box;
    if (!box) return;
    const [left, top, right, bottom] = box;
    outline.style.inset = [top, 1 - right, 1 - bottom, left].map((fraction) => `${100 * fraction}%`).join(" ");
  }

  /** Starts a drag. Near an edge or a corner it moves that, and anywhere else it draws a new box. */
  function startDrag(downEvent) {
    downEvent.preventDefault();
    const { left, top, width, height } = frame.getBoundingClientRect();
    const toPoint = ({ clientX, clientY }) =>
      [(clientX - left) / width, (clientY - top) / height].map((fraction) => Math.max(0, Math.min(1, fraction)));
    const start = toPoint(downEvent);
    const grabbedEdges = edgesNear(savedBox, start, [GRAB_DISTANCE_PIXELS / width, GRAB_DISTANCE_PIXELS / height]);
    const [startBox, movingEdges] = grabbedEdges.length ? [savedBox, grabbedEdges] : [[...start, ...start], [2, 3]];
    frame.setPointerCapture(downEvent.pointerId);
    draggedBox = null;
    frame.onpointermove = (event) => {
      const box = moveEdges(startBox, movingEdges, toPoint(event));
      const hasMoved = Math.hypot(event.clientX - downEvent.clientX, event.clientY - downEvent.clientY) > MIN_DRAG_PIXELS;
      const isLargeEnough = Math.min((box[2] - box[0]) * width, (box[3] - box[1]) * height) >= MIN_BOX_PIXELS;
      draggedBox = hasMoved && isLargeEnough ? box : null;
      drawOutline(box);
    };
  }

  /** Ends any drag, and returns the box that it made, or null. */
  function finishDrag() {
    const box = draggedBox;
    draggedBox = null;
    frame.onpointermove = null;
    drawOutline(savedBox);
    return box;
  }

  frame.onpointerdown = startDrag;
  frame.onpointercancel = finishDrag;
  frame.onpointerup = () => {
    const box = finishDrag();
    if (box) onBoxDrawn(box);
  };
  return {
    element: el("div.box-editor", {}, frame),
    finishDrag,
    show(photo) {
      const [width, height] = photo.size;
      savedBox = photo.box;
      finishDrag();
      frame.style.setProperty("--ratio", width / height);
      setChildren(frame, photo.image, outline);
    },
  };
}
