"""Work on a whole workspace that takes too long for one request. The page shows its progress, and can stop it."""

import os
import sys
import threading
from collections.abc import Callable

from curbside.errors import TaskError
from curbside.progress import Progress


def lower_thread_priority() -> None:
    """Let requests run before the calling thread. On Linux each thread has a priority, which new threads inherit."""
    if sys.platform == "linux":
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)


class StoppableProgress(Progress):
    """Keeps the latest report for the page to read. After `stop`, the next report raises a `TaskError`."""

    def __init__(self) -> None:
        self.latest: tuple[str, int, int] | None = None
        self._is_stopped = False

    def advance(self, stage: str, done: int, total: int) -> None:
        if self._is_stopped:
            raise TaskError("It was stopped, and no label was changed.")
        self.latest = stage, done, total

    def stop(self) -> None:
        """End the work at its next report."""
        self._is_stopped = True


class Job:
    """Runs `work` in a thread. `outcome` is None until it ends, and then has the sentence that it returned or raised.

    `number` tells the page one job from the next. Work must report no progress once it has begun to write.
    """

    def __init__(self, number: int, title: str, work: Callable[[Progress], str], changes_labels: bool) -> None:
        self.number, self.title, self.progress = number, title, StoppableProgress()
        self.changes_labels = changes_labels
        self.outcome: str | None = None
        self._thread = threading.Thread(target=self._run, args=[work], daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Stop the work, and wait for it. Work that has begun to write its labels runs to its end."""
        self.progress.stop()
        self._thread.join()

    def _run(self, work: Callable[[Progress], str]) -> None:
        try:
            lower_thread_priority()
            self.outcome = work(self.progress)
        except Exception as error:
            self.outcome = f"This did not finish. {error}"
