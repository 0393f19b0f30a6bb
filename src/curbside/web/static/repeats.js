// Stops the second half of a double click or a double key press from acting twice, or on something that nobody has seen.

// How long it takes to see that one photo, a list or a grid has changed.
export const GLANCE_MILLISECONDS = { photo: 250, list: 400, grid: 700 };
const SAME_PLACE_PIXELS = 20;

let lastInput = {};
let firstClicked = null;
let guard = { until: 0 };

// Call this when an answer brings new photos. The same input is ignored until they have been visible for a moment.
export function ignoreRepeats(milliseconds, visible) {
  const started = (guard = { input: lastInput, until: Infinity });
  Promise.resolve(visible).finally(() => (started.until = performance.now() + milliseconds));
}

// Call this when photos change by themselves, since any input that is on its way was meant for the old ones.
export function ignoreAllInput(milliseconds) {
  guard = { all: true, until: performance.now() + milliseconds };
}

function ignore(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

// Whether a click is the rest of a double click, and would press a button again or hit a control that has just appeared.
// Buttons of the class `step`, such as Next, change nothing, and may be clicked as quickly as the user likes.
function isStrayClick({ detail, target }) {
  const control = target.closest("button, a, label, input, select, textarea");
  if (detail === 1) firstClicked = control;
  if (detail === 1 || !control || (control.matches(".step") && firstClicked?.matches(".step"))) return false;
  return control !== firstClicked || control.matches("button, a");
}

// An input is a repeat only if no other came between, so two different answers are never held up.
function filter(event, input, isSameAsLast) {
  const tooSoon = event.timeStamp < guard.until;
  if (tooSoon && (guard.all || (isSameAsLast && lastInput === guard.input))) ignore(event);
  else lastInput = input;
}

addEventListener("keydown", (event) => {
  if (!event.ctrlKey && !event.metaKey) filter(event, { code: event.code }, event.code === lastInput.code);
}, true);

addEventListener("click", (event) => {
  if (!event.detail) return; // A key caused this click, and that key has been judged already.
  const { clientX: x, clientY: y } = event;
  if (isStrayClick(event)) ignore(event);
  else if (event.target.closest("main")) filter(event, { x, y }, Math.hypot(x - lastInput.x, y - lastInput.y) < SAME_PLACE_PIXELS);
  else lastInput = {};
}, true);

addEventListener("input", () => (lastInput = {}), true);
