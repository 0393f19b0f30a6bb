"""The labelling app's background threads: one loads new photos, one embeds them, and one refits the linear heads."""

import threading
import time
from collections.abc import Callable

from curbside.errors import CurbsideError
from curbside.labelling.jobs import lower_thread_priority
from curbside.labelling.session import LabellingSession

_POLL_SECONDS = 1
_RETRY_SECONDS = 5
_ACTIVE_TASK_SECONDS = 10  # A page requests its task every second, so a task that is older than this is not on screen.
_STOP_TIMEOUT_SECONDS = 15  # A thread is abandoned after this time, because a download may take far longer.


class BackgroundWorkers:
    """Keeps a session's embeddings and suggestions up to date, at low priority, between `start` and `stop`."""

    def __init__(self, session: LabellingSession) -> None:
        self._session, self._stopped = session, threading.Event()
        steps = (self._reload, self._embed, self._refit)
        self._threads = [threading.Thread(target=self._loop, args=[step], daemon=True) for step in steps]
        self._inputs_at_last_fit: dict[str, object] = {}

    def start(self) -> None:
        """Start the threads."""
        # SciPy inspects torch if it is in `sys.modules`, and fails if another thread is still importing it.
        import torch  # noqa: F401

        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Tell the threads and any job to stop, and wait for them."""
        self._stopped.set()
        self._session.loading.stop()
        if self._session.job:
            self._session.job.stop()
        self._session.changed.set()
        for thread in self._threads:
            thread.join(_STOP_TIMEOUT_SECONDS)

    def _loop(self, step: Callable[[], None]) -> None:
        """Call `step` until the workers are stopped. Any error is shown on the page, and labelling continues."""
        lower_thread_priority()
        while not self._stopped.is_set():
            try:
                step()
                self._session.background_errors.pop(step.__name__, None)
            except Exception as error:
                self._session.background_errors[step.__name__] = str(error)
                self._stopped.wait(_RETRY_SECONDS)

    def _reload(self) -> None:
        """Load any newly added photos, or the working set that is wanted."""
        session, start_time = self._session, time.monotonic()
        is_revised = session.corpus.selection.revision != session.catalog.revision()
        session.reload_corpus(session.loading)
        session.loading.latest = None
        # A running `add` changes the catalog constantly, so reloading is kept to a small share of the time.
        is_revised_again = is_revised and session.corpus.selection.revision != session.catalog.revision()
        self._stopped.wait(5 * (time.monotonic() - start_time) if is_revised_again else _POLL_SECONDS)

    def _embed(self) -> None:
        """Embed one batch, or load the backbones if they are not loaded yet."""
        session = self._session
        corpus, tasks = session.corpus, session.open_tasks()
        corpus.prepare_for_queries()
        made_progress = bool(tasks and len(corpus.pool)) and corpus.embed_next_batch(tasks)
        if len(corpus.pool) and len(corpus.embeddings) < len(session.backbones):
            self._prepare_backbones()
            corpus.load_embeddings(session.backbones)
        elif not made_progress:
            for backbone in session.backbones:
                backbone.text_encoder()  # Loading the text encoder now spares the first text search the wait.
            self._stopped.wait(_POLL_SECONDS)

    def _prepare_backbones(self) -> None:
        """Download and load each backbone. One that is unavailable is reported, and removed from the session."""
        for backbone in list(self._session.backbones):
            try:
                backbone.prepare_in_subprocess()
                backbone.network  # noqa: B018
            except CurbsideError as error:
                self._session.background_errors[backbone.name] = str(error)
                self._session.backbones.remove(backbone)

    def _refit(self) -> None:
        """Wait for a change, then refit each task that is on screen and whose labels or embeddings have changed."""
        session = self._session
        session.changed.wait(_POLL_SECONDS)
        session.changed.clear()
        session.refresh()
        for task in session.open_tasks(_ACTIVE_TASK_SECONDS):
            corpus = session.corpus
            output_counts = corpus.embedded.sum(), corpus.triage.computed.sum()
            inputs = (corpus.selection, task, corpus.label_store.last_id, output_counts)
            if inputs != self._inputs_at_last_fit.get(task.name) and not self._stopped.is_set():
                corpus.refit(task)
                self._inputs_at_last_fit[task.name] = inputs
