"""Showing progress on stderr."""

import shutil
import sys
import time

from curbside.formatting import format_duration
from curbside.progress import Progress

_SECONDS_BETWEEN_DRAWINGS, _SECONDS_BETWEEN_LOG_LINES = 0.2, 15
_BAR_WIDTH = 24


class ConsoleProgress(Progress):
    """Shows a progress bar in a terminal or notebook, and writes an occasional line when stderr is a log file."""

    def __init__(self) -> None:
        # A carriage return is the one way to redraw that a notebook follows with no widgets installed.
        self._interactive, self._bar_length = sys.stderr.isatty() or "ipykernel" in sys.modules, 0
        self._stage, self._started, self._done_at_start, self._last_shown = "", 0.0, 0, 0.0

    def note(self, text: str) -> None:
        self._draw("")
        sys.stderr.write(f"{text}\n")
        self._last_shown = time.monotonic()

    def advance(self, stage: str, done: int, total: int) -> None:
        now, pause = time.monotonic(), _SECONDS_BETWEEN_DRAWINGS if self._interactive else _SECONDS_BETWEEN_LOG_LINES
        if stage != self._stage:
            self._stage, self._started, self._done_at_start, self._last_shown = stage, now, done, now
        if done >= total:
            self.close()
        elif done > self._done_at_start and now - self._last_shown > pause:
            self._last_shown, left = now, (now - self._started) / (done - self._done_at_start) * (total - done)
            text = f"{stage}: {done:,} of {total:,}, {format_duration(left)} left"
            if self._interactive:
                self._draw(f"{'━' * (_BAR_WIDTH * done // total):·<{_BAR_WIDTH}} {text}")
            else:
                self.note(text)

    def close(self) -> None:
        """Erase the bar."""
        self._draw("")
        self._stage = ""

    def _draw(self, line: str) -> None:
        if line or self._bar_length:
            line = line[: shutil.get_terminal_size().columns - 1]
            sys.stderr.write(f"\r{line:{self._bar_length}}\r")
            sys.stderr.flush()
            self._bar_length = len(line)
