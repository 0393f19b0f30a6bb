// Stops the second half of a double click or a double key press from answering for photos that nobody has seen.

const SAME_PLACE_PIXELS = 20;

let lastInput = {};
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

// An input is a repeat only if no other came between, so two different answers are never held up.
function filter(event, input, isSameAsLast) {
  const tooSoon = event.timeStamp < guard.until;
  const isRepeat = isSameAsLast && lastInput === guard.input && (tooSoon || event.detail === 2);
  if (isRepeat || (guard.all && tooSoon)) {
    event.preventDefault();
    event.stopImmediatePropagation();
  } else {
    lastInput = input;
  }
}

addEventListener("keydown", (event) => {
  if (!event.ctrlKey && !event.metaKey) filter(event, { code: event.code }, event.code === lastInput.code);
}, true);

addEventListener("click", (event) => {
  if (!event.detail) return; // A key caused this click, and that key has been judged already.
  const { clientX: x, clientY: y } = event;
  if (event.target.closest("main")) filter(event, { x, y }, Math.hypot(x - lastInput.x, y - lastInput.y) < SAME_PLACE_PIXELS);
  else lastInput = {};
}, true);

addEventListener("input", () => (lastInput = {}), true);
