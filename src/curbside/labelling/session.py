"""A labelling session: it commits a person's answers, and keeps looking and learning in the background."""

import os
import secrets
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from curbside.catalog.catalog import Catalog
from curbside.errors import CurbsideError, TaskError
from curbside.ingest.source import field_names
from curbside.labelling.corpus import Corpus
from curbside.labelling.tasks import UNUSABLE, Task, store_task, stored_tasks, task_named
from curbside.models.backbone import Backbone
from curbside.progress import Progress
from curbside.triage.vocabulary import BOX_TASK, KINDS, REASON_TASK

Entry = tuple[str, str, str | None]  # task, content and value

_UNDOABLE = 1000
_SECONDS_BETWEEN_POLLS = 1
_SECONDS_WATCHED = 10
_SECONDS_TO_STOP = 15  # a download may take far longer


class LabellingSession:
    def __init__(self, catalog: Catalog, cache: Path, backbones: Sequence[Backbone], prompt: str) -> None:
        self._catalog, self._backbones = catalog, list(backbones)
        self._load = lambda: Corpus(catalog, cache, prompt)
        self.corpus, self._stored = self._load(), stored_tasks(catalog)
        self.problems: dict[str, str] = {}  # what went wrong in the background, for the page to show
        self._open: dict[str, Task] = {}
        self._steps: dict[str, tuple[list[Entry], list[Entry]]] = {}
        self._lock, self._changed, self._stopped = threading.RLock(), threading.Event(), threading.Event()
        self._workers: list[threading.Thread] = []
        self._fitted_states: dict[str, object] = {}
        self._asked_for: dict[str, float] = {}
        self._next_reload = 0.0

    def task_names(self) -> list[str]:
        return list(self._stored | self._open)

    def task(self, name: str) -> Task:
        """The task, with the classes that the user's own field of that name has. Opening one starts its learning."""
        if name not in self._open:
            with self._lock:
                task = task_named(name, self._stored, field_names(self.corpus.pool.photos))
                name = task.name
                self._open[name] = self.corpus.label_store.complete(task)
                self._changed.set()
        self._asked_for[name] = time.monotonic()
        return self._open[name]

    def edit(self, name: str, change: Callable[[Task], Task]) -> Task:
        with self._lock, self._catalog.writing:
            self._catch_up()
            before = self.task(name)
            store_task(self._catalog, change(before), before)
            self._catch_up()
            return self.task(name)

    def answer(self, name: str, contents: Sequence[str], label: str, reason: str | None, screen: str) -> str:
        """Commit a label. Returns the key that undoes it."""
        with self._lock, self._catalog.writing:
            self._catch_up()
            task = self.task(name)
            if label not in task.classes:
                raise TaskError(f"{task.name!r} has no class {label!r}. It may have been renamed: choose again.")
            if reason not in (None, *KINDS[1:]):
                raise TaskError(f"{reason!r} is not one of triage's reasons.")
            values: dict[str, str | None] = {task.name: label}
            if task.is_triage and label == UNUSABLE:
                values = {"usable": "no", "view": None, REASON_TASK: reason}
            elif task.is_triage:
                values = {"usable": "yes", "view": label, REASON_TASK: None}
            elif self._stored.get(task.name) != task:
                store_task(self._catalog, task, task)  # a class from the user's table mustn't go when the table does
            return self._step([(key, content, value) for content in contents for key, value in values.items()], screen)

    def correct_box(self, content: str, box: Sequence[float]) -> str:
        x1, y1, x2, y2 = box
        if not (0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1):
            raise TaskError("A box is left, top, right and bottom, as shares of the photo.")
        with self._lock:
            return self._step([(BOX_TASK, content, " ".join(f"{edge:.4f}" for edge in box))], "queue")

    def undo(self, key: str) -> None:
        with self._lock, self._catalog.writing:
            self._catch_up()
            before, after = self._steps.get(key, ([], None))
            if self._current(before) != after:
                raise TaskError("That can't be undone, as it has changed since. Find the photo in Browse.")
            self._commit(before, None)

    def applicable(self, name: str, above: float) -> np.ndarray:
        """The rows that have no trusted label, and a guess of at least this confidence."""
        corpus, task = self.corpus, self.task(name)
        if not 0 <= above <= 1:
            raise TaskError("The confidence is from 0 to 1, such as 0.9.")
        if (learner := corpus.learner(task)) is None:
            return np.empty(0, np.int64)
        sure = (learner.guesses[:, 0] >= 0) & (learner.confidences[:, 0] >= above)
        return np.flatnonzero(sure & corpus.wanted(task) & ~corpus.label_store.labels(task).trusted)

    def apply(self, name: str, above: float) -> int:
        """Store guesses as model labels. Those of an earlier `apply` that no longer pass are withdrawn."""
        corpus, task = self.corpus, self.edit(name, lambda task: task)
        learner = corpus.refit(task)
        rows = self.applicable(name, above)
        guessed = corpus.pool.photos.select("content")[rows].with_columns(
            value=pl.Series(learner.classes, dtype=pl.String)[learner.guesses[rows, 0]],
            confidence=pl.Series(learner.confidences[rows, 0]),
        )
        if task.is_triage:
            junk = pl.col("value") == UNUSABLE
            verdicts = guessed.with_columns(
                task=pl.lit("usable"), value=pl.when(junk).then(pl.lit("no")).otherwise(pl.lit("yes"))
            )
            labels = pl.concat([verdicts, guessed.filter(~junk).with_columns(task=pl.lit("view"))])
        else:
            earlier = self._catalog.history(task=task.name, source="model").select("content")
            labels = pl.concat([earlier, guessed], how="diagonal").with_columns(task=pl.lit(task.name))
        self._catalog.record_labels("model", labels)
        self._catch_up()
        return len(rows)

    def embed_all(self, progress: Progress) -> None:
        self.corpus.load_embeddings(self._backbones)
        tasks = list(self._open.values())
        while self.corpus.embed_next_batch(tasks):
            progress.advance("Looking at photos", int(self.corpus.seen.sum()), int(self.corpus.wanted(tasks[0]).sum()))

    def start(self) -> None:
        # Before any thread: SciPy looks into torch if it is in `sys.modules`, and fails while it is half imported.
        import torch  # noqa: F401

        self._workers = [
            threading.Thread(target=self._repeat, args=[job], daemon=True) for job in (self._embed, self._refit)
        ]
        for worker in self._workers:
            worker.start()

    def stop(self) -> None:
        self._stopped.set()
        self._changed.set()
        for worker in self._workers:
            worker.join(_SECONDS_TO_STOP)

    def _step(self, entries: list[Entry], screen: str) -> str:
        before, key = self._current(entries), secrets.token_hex(8)
        self._commit(entries, screen)
        self._steps[key] = before, entries
        if len(self._steps) > _UNDOABLE:
            del self._steps[next(iter(self._steps))]
        return key

    def _current(self, entries: list[Entry]) -> list[Entry]:
        corpus = self.corpus
        rows = corpus.pool.rows_of(pl.Series([content for _, content, _ in entries], dtype=pl.String))
        if (rows < 0).any():
            raise TaskError("That photo is no longer in the workspace.")
        return [
            (task, content, corpus.label_store.by_person(task, [row])[0])
            for (task, content, _), row in zip(entries, rows, strict=True)
        ]

    def _commit(self, entries: list[Entry], screen: str | None) -> None:
        labels = pl.DataFrame(entries, dict.fromkeys(["task", "content", "value"], pl.String), orient="row")
        self._catalog.append_labels(labels.with_columns(source=pl.lit("person"), screen=pl.lit(screen, pl.String)))
        self.corpus.label_store.replay(self._catalog.history(after=self.corpus.label_store.last_id))
        self._changed.set()

    def _catch_up(self) -> None:
        """Take in what other commands have written."""
        with self._lock:
            label_store = self.corpus.label_store
            label_store.replay(self._catalog.history(after=label_store.last_id))
            if (stored := stored_tasks(self._catalog)) != self._stored:
                self._stored = stored
                self._reopen()

    def _reopen(self) -> None:
        self._open = {name: self.corpus.label_store.complete(self._stored.get(name, Task(name))) for name in self._open}
        self._changed.set()

    def _repeat(self, job: Callable[[], None]) -> None:
        if sys.platform == "linux":  # where a thread has a priority of its own, which those that it starts inherit
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
        while not self._stopped.is_set():
            try:
                job()
                self.problems.pop(job.__name__, None)
            except Exception as error:  # whatever it is, the page should say so, and labelling go on
                self.problems[job.__name__] = str(error)
                self._stopped.wait(5 * _SECONDS_BETWEEN_POLLS)

    def _embed(self) -> None:
        if time.monotonic() > self._next_reload and self._catalog.revision() != self.corpus.revision:
            self._reload()
        corpus, tasks = self.corpus, list(self._open.values())
        worked = bool(tasks and len(corpus.pool)) and corpus.embed_next_batch(tasks)
        if len(corpus.pool) and len(corpus.embeddings) < len(self._backbones):
            corpus.load_embeddings(self._usable_backbones())
        elif not worked:
            for backbone in self._backbones:
                backbone.reader()  # so that the first search in words needn't wait for it
            self._stopped.wait(_SECONDS_BETWEEN_POLLS)

    def _usable_backbones(self) -> list[Backbone]:
        """Labelling goes on without one that can't be had."""
        for backbone in list(self._backbones):
            try:
                backbone.prepare_apart()
                backbone.network  # noqa: B018
            except CurbsideError as error:
                self.problems[backbone.name] = str(error)
                self._backbones.remove(backbone)
        return self._backbones

    def _reload(self) -> None:
        started, corpus = time.monotonic(), self._load()
        if self.corpus.embeddings:
            corpus.load_embeddings(self._backbones)
        with self._lock:
            self.corpus = corpus
            self._reopen()
            self._catch_up()
        # A running `add` changes the catalog all the time.
        self._next_reload = time.monotonic() + 5 * (time.monotonic() - started)

    def _refit(self) -> None:
        self._changed.wait(_SECONDS_BETWEEN_POLLS)
        self._changed.clear()
        self._catch_up()
        # A page asks for its task every second, so those that nobody looks at any more cost nothing.
        watched = [
            name for name, asked in self._asked_for.copy().items() if time.monotonic() - asked < _SECONDS_WATCHED
        ]
        for task in map(self._open.__getitem__, watched):
            corpus = self.corpus
            state = (corpus.revision, task, corpus.label_store.last_id, corpus.seen.sum(), corpus.triage.known.sum())
            if state != self._fitted_states.get(task.name) and not self._stopped.is_set():
                corpus.refit(task)
                self._fitted_states[task.name] = state
