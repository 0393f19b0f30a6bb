"""Progress on stderr."""

import time
from typing import TYPE_CHECKING

from rich.console import Console

from curbside.progress import Progress, duration

if TYPE_CHECKING:
    from rich.progress import Progress as Bars

_SECONDS_BETWEEN_LOG_LINES = 15


class ConsoleProgress(Progress):
    """A bar in a terminal or notebook, and an occasional line in a log."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bars: Bars | None = None
        self._stage, self._started, self._first, self._shown = "", 0.0, 0, 0.0

    def note(self, text: str) -> None:
        self._console.print(text)
        self._shown = time.monotonic()

    def advance(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if stage != self._stage:
            self.close()
            self._stage, self._started, self._first, self._shown = stage, now, done, now
        if done >= total:
            self.close()
            return
        live = self._console.is_terminal or self._console.is_jupyter
        if done > self._first and now - self._shown > (0.2 if live else _SECONDS_BETWEEN_LOG_LINES):
            self._shown = now
            left = (now - self._started) / (done - self._first) * (total - done)
            text = f"{stage}: {done:,} of {total:,}, {duration(left)} left"
            if live:
                self._draw(text, done, total)
            else:
                self.note(text)

    def close(self) -> None:
        if self._bars:
            self._bars.stop()
        self._bars, self._stage = None, ""

    def _draw(self, text: str, done: int, total: int) -> None:
        from rich.progress import BarColumn
        from rich.progress import Progress as Bars

        if not self._bars:
            self._bars = Bars(
                BarColumn(),
                "{task.description}",
                console=self._console,
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
            )
            self._bars.add_task(text, total=total)
            self._bars.start()
        self._bars.update(self._bars.task_ids[0], description=text, completed=done, refresh=True)
