// Stops the second half of a double click or a double key press from acting twice, or on a photo that nobody has seen.

/** These are the times that a person needs to notice that one photo, a list or a grid has changed. */
export const REACTION_MILLISECONDS = { photo: 250, list: 400, grid: 700 };
const SAME_POSITION_PIXELS = 20;

function cancel(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

/** Watches all key presses and clicks in the capture phase, and cancels accidental repeats before any screen gets them. */
export class RepeatGuard {
  #lastInput = {};
  #firstClickedControl = null;
  /** Until the time `until`, this blocks either a repeat of `input` or, with `all`, every input. */
  #block = { until: 0 };

  constructor() {
    addEventListener("keydown", (event) => {
      if (!event.ctrlKey && !event.metaKey) this.#filter(event, { code: event.code }, event.code === this.#lastInput.code);
    }, true);
    addEventListener("click", (event) => this.#onClick(event), true);
    addEventListener("input", () => (this.#lastInput = {}), true);
  }

  /** Ignores repeats of the last input until `milliseconds` after the optional promise `visible` has settled. */
  ignoreRepeats(milliseconds, visible) {
    const block = { input: this.#lastInput, until: Infinity };
    this.#block = block;
    Promise.resolve(visible).finally(() => (block.until = performance.now() + milliseconds));
  }

  /** Ignores all input for a time. When a photo changes by itself, any input on its way was meant for the old one. */
  ignoreAllInput(milliseconds) {
    this.#block = { all: true, until: performance.now() + milliseconds };
  }

  #onClick(event) {
    if (!event.detail) return; // A key caused this click, and that key has been checked already.
    const { clientX: x, clientY: y } = event;
    const isSamePosition = Math.hypot(x - this.#lastInput.x, y - this.#lastInput.y) < SAME_POSITION_PIXELS;
    if (this.#isStrayClick(event)) cancel(event);
    else if (event.target.closest("main")) this.#filter(event, { x, y }, isSamePosition);
    else this.#lastInput = {};
  }

  /** Returns whether a click continues a double click, and would press a button again or hit a newly shown control. */
  #isStrayClick({ detail: clickCount, target }) {
    const control = target.closest("button, a, label, input, select, textarea");
    if (clickCount === 1) this.#firstClickedControl = control;
    if (clickCount === 1 || !control) return false;
    // Buttons such as Next save nothing, so they may be clicked as quickly as the user likes.
    if (control.matches(".repeatable") && this.#firstClickedControl?.matches(".repeatable")) return false;
    return control !== this.#firstClickedControl || control.matches("button, a");
  }

  /** Cancels a blocked input. It is a repeat only if no other came between, so two different answers are never delayed. */
  #filter(event, input, isSameAsLast) {
    const isRepeat = isSameAsLast && this.#lastInput === this.#block.input;
    if (event.timeStamp < this.#block.until && (this.#block.all || isRepeat)) cancel(event);
    else this.#lastInput = input;
  }
}
