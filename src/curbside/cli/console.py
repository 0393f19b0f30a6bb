"""Showing progress on stderr."""

import shutil
import sys
import time
from collections import deque

from curbside.formatting import format_duration
from curbside.progress import Progress

_SECONDS_BETWEEN_DRAWINGS, _SECONDS_BETWEEN_LOG_LINES = 0.2, 15
_RATE_WINDOW_SECONDS = 30
_BAR_WIDTH = 24


class ConsoleProgress(Progress):
    """Shows a progress bar in a terminal or notebook, and writes an occasional line when stderr is a log file."""

    def __init__(self) -> None:
        # A carriage return is the one way to redraw that a notebook follows with no widgets installed.
        self._interactive, self._bar_length = sys.stderr.isatty() or "ipykernel" in sys.modules, 0
        self._stage, self._last_shown = "", 0.0
        self._history: deque[tuple[float, int]] = deque()  # The time and the count at each line shown lately.

    def note(self, text: str) -> None:
        self._draw("")
        sys.stderr.write(f"{text}\n")

    def advance(self, stage: str, done: int, total: int) -> None:
        if done >= total:
            self.close()
        elif rate := self._rate_if_due(stage, done):
            text = (
                f"{stage}: {done:,} of {total:,}, {_format_rate(rate)}, {format_duration((total - done) / rate)} left"
            )
            self._show(text, bar=f"{'━' * (_BAR_WIDTH * done // total):·<{_BAR_WIDTH}} ")

    def count(self, stage: str, done: int) -> None:
        if rate := self._rate_if_due(stage, done):
            self._show(f"{stage}: {done:,}, {_format_rate(rate)}")

    def close(self) -> None:
        """Erase the bar."""
        self._draw("")
        self._stage = ""

    def _rate_if_due(self, stage: str, done: int) -> float | None:
        """Return the recent number of items a second, or None if no line should be shown yet."""
        now, pause = time.monotonic(), _SECONDS_BETWEEN_DRAWINGS if self._interactive else _SECONDS_BETWEEN_LOG_LINES
        if stage != self._stage or done < self._history[-1][1]:
            self._stage, self._history, self._last_shown = stage, deque([(now, done)]), now
        if done == self._history[-1][1] or now - self._last_shown <= pause:
            return None
        while len(self._history) > 1 and now - self._history[1][0] >= _RATE_WINDOW_SECONDS:
            self._history.popleft()
        self._history.append((now, done))
        self._last_shown, (started, done_at_start) = now, self._history[0]
        return (done - done_at_start) / (now - started)

    def _show(self, text: str, bar: str = "") -> None:
        if not self._interactive:
            self.note(text)
        else:  # A narrow terminal loses the bar, which says less than the numbers do.
            self._draw(bar + text if len(bar + text) < shutil.get_terminal_size().columns else text)

    def _draw(self, line: str) -> None:
        if line or self._bar_length:
            line = line[: shutil.get_terminal_size().columns - 1]
            sys.stderr.write(f"\r{line:{self._bar_length}}\r")
            sys.stderr.flush()
            self._bar_length = len(line)


def _format_rate(per_second: float) -> str:
    if per_second < 1:
        return f"{format_duration(1 / per_second)} each"
    return f"{per_second:,.{1 if per_second < 10 else 0}f}/s"
