"""The labelling app's background threads: one embeds photos, and one refits the heads."""

import os
import sys
import threading
import time
from collections.abc import Callable

from curbside.errors import CurbsideError
from curbside.labelling.session import LabellingSession

_SECONDS_BETWEEN_POLLS = 1
_SECONDS_WATCHED = 10
_SECONDS_TO_STOP = 15  # a download may take far longer


class BackgroundWorkers:
    def __init__(self, session: LabellingSession) -> None:
        self._session, self._stopped = session, threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=[job], daemon=True) for job in (self._embed, self._refit)
        ]
        self._fitted_states: dict[str, object] = {}
        self._next_reload = 0.0

    def start(self) -> None:
        # Before any thread: SciPy looks into torch if it is in `sys.modules`, and fails while it is half imported.
        import torch  # noqa: F401

        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._session.changed.set()
        for thread in self._threads:
            thread.join(_SECONDS_TO_STOP)

    def _repeat(self, job: Callable[[], None]) -> None:
        if sys.platform == "linux":  # where a thread has a priority of its own, which those that it starts inherit
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
        while not self._stopped.is_set():
            try:
                job()
                self._session.problems.pop(job.__name__, None)
            except Exception as error:  # whatever it is, the page should say so, and labelling go on
                self._session.problems[job.__name__] = str(error)
                self._stopped.wait(5 * _SECONDS_BETWEEN_POLLS)

    def _embed(self) -> None:
        session = self._session
        if (started := time.monotonic()) > self._next_reload and session.catalog.revision() != session.corpus.revision:
            session.reload_corpus()
            # A running `add` changes the catalog all the time.
            self._next_reload = time.monotonic() + 5 * (time.monotonic() - started)
        corpus, tasks = session.corpus, session.open_tasks()
        worked = bool(tasks and len(corpus.pool)) and corpus.embed_next_batch(tasks)
        if len(corpus.pool) and len(corpus.embeddings) < len(session.backbones):
            self._prepare_backbones()
            corpus.load_embeddings(session.backbones)
        elif not worked:
            for backbone in session.backbones:
                backbone.reader()  # so that the first search in words needn't wait for it
            self._stopped.wait(_SECONDS_BETWEEN_POLLS)

    def _prepare_backbones(self) -> None:
        """Load each backbone. Labelling goes on without one that can't be had."""
        for backbone in list(self._session.backbones):
            try:
                backbone.prepare_apart()
                backbone.network  # noqa: B018
            except CurbsideError as error:
                self._session.problems[backbone.name] = str(error)
                self._session.backbones.remove(backbone)

    def _refit(self) -> None:
        session = self._session
        session.changed.wait(_SECONDS_BETWEEN_POLLS)
        session.changed.clear()
        session.catch_up()
        # A page asks for its task every second, so those that nobody looks at any more cost nothing.
        for task in session.open_tasks(_SECONDS_WATCHED):
            corpus = session.corpus
            state = (corpus.revision, task, corpus.label_store.last_id, corpus.seen.sum(), corpus.triage.known.sum())
            if state != self._fitted_states.get(task.name) and not self._stopped.is_set():
                corpus.refit(task)
                self._fitted_states[task.name] = state
