"""Progress on stderr."""

import shutil
import sys
import time

from curbside.formatting import format_duration
from curbside.progress import Progress

_SECONDS_BETWEEN_DRAWINGS, _SECONDS_BETWEEN_LOG_LINES = 0.2, 15
_BAR_WIDTH = 24


class ConsoleProgress(Progress):
    """A bar in a terminal or notebook, and an occasional line in a log."""

    def __init__(self) -> None:
        # A carriage return is the one way to redraw that a notebook follows with no widgets installed.
        self._live, self._drawn = sys.stderr.isatty() or "ipykernel" in sys.modules, 0
        self._stage, self._started, self._first, self._shown = "", 0.0, 0, 0.0

    def note(self, text: str) -> None:
        self._draw("")
        sys.stderr.write(f"{text}\n")
        self._shown = time.monotonic()

    def advance(self, stage: str, done: int, total: int) -> None:
        now, pause = time.monotonic(), _SECONDS_BETWEEN_DRAWINGS if self._live else _SECONDS_BETWEEN_LOG_LINES
        if stage != self._stage:
            self._stage, self._started, self._first, self._shown = stage, now, done, now
        if done >= total:
            self.close()
        elif done > self._first and now - self._shown > pause:
            self._shown, left = now, (now - self._started) / (done - self._first) * (total - done)
            text = f"{stage}: {done:,} of {total:,}, {format_duration(left)} left"
            if self._live:
                self._draw(f"{'━' * (_BAR_WIDTH * done // total):·<{_BAR_WIDTH}} {text}")
            else:
                self.note(text)

    def close(self) -> None:
        self._draw("")
        self._stage = ""

    def _draw(self, line: str) -> None:
        if line or self._drawn:
            line = line[: shutil.get_terminal_size().columns - 1]
            sys.stderr.write(f"\r{line:{self._drawn}}\r")
            sys.stderr.flush()
            self._drawn = len(line)
