"""A labelling session: the photos and the open tasks, kept up to date with the catalog."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from curbside.catalog.actions import Action
from curbside.catalog.catalog import Catalog
from curbside.labelling.class_edits import check_edit, describe_edit, labels_for_edit
from curbside.labelling.corpus import Corpus
from curbside.labelling.tasks import Task, stored_tasks, task_named
from curbside.models.backbone import Backbone
from curbside.progress import Progress
from curbside.sources.photo_table import field_names


class LabellingSession:
    def __init__(self, catalog: Catalog, cache: Path, backbones: Sequence[Backbone], prompt: str) -> None:
        self.catalog, self.backbones = catalog, list(backbones)
        self._load_corpus = lambda: Corpus(catalog, cache, prompt)
        self.corpus, self._stored = self._load_corpus(), stored_tasks(catalog)
        self.problems: dict[str, str] = {}  # what went wrong in the background, for the page to show
        self.changed = threading.Event()  # set whenever a head may need refitting
        self._open: dict[str, Task] = {}
        self._last_requested: dict[str, float] = {}
        self._lock = threading.RLock()

    def task_names(self) -> list[str]:
        return list(self._stored | self._open)

    def task(self, name: str) -> Task:
        """The task, with the classes that the user's own field of that name has. Opening one starts its learning."""
        if name not in self._open:
            with self._lock:
                task = task_named(name, self._stored, field_names(self.corpus.pool.photos))
                name = task.name
                self._open[name] = self.corpus.label_store.complete(task)
                self.changed.set()
        self._last_requested[name] = time.monotonic()
        return self._open[name]

    def open_tasks(self, requested_within_seconds: float = float("inf")) -> list[Task]:
        since = time.monotonic() - requested_within_seconds
        return [self._open[name] for name, requested in self._last_requested.copy().items() if requested > since]

    @contextmanager
    def writing(self, name: str) -> Iterator[Task]:
        """Keep every other writer out, and give the task as it is now. What is checked inside stays true inside."""
        with self._lock, self.catalog.writing:
            self.catch_up()
            yield self.task(name)
            self._replay_new_labels()
            self.changed.set()

    def store_task(self, task: Task) -> None:
        """Save classes that came from the user's table, since labels refer to them even when the table is gone."""
        if self._stored.get(task.name) != task:
            self.catalog.record_task(task.name, task.definition)

    def edit(self, name: str, change: Callable[[Task], Task], tab: str | None = None) -> Task:
        """Change a task, and the labels of the classes that the change renames or deletes, as one action."""
        with self.writing(name) as before:
            check_edit(before, after := change(before))
            if after == before:
                self.store_task(before)
            else:
                details = {"screen": "classes"}
                action = Action(
                    before.name, tab, describe_edit(before, after), details, before.definition, after.definition
                )
                self.catalog.actions.record(action, labels_for_edit(self.catalog, self.corpus, before, after))
            self.catch_up()
            return self.task(name)

    def embed_all(self, progress: Progress) -> None:
        self.corpus.load_embeddings(self.backbones)
        tasks = self.open_tasks()
        while self.corpus.embed_next_batch(tasks):
            progress.advance("Looking at photos", int(self.corpus.seen.sum()), int(self.corpus.wanted(tasks[0]).sum()))

    def catch_up(self) -> None:
        """Take in the labels and tasks that other commands have written."""
        with self._lock:
            self._replay_new_labels()
            if (stored := stored_tasks(self.catalog)) != self._stored:
                self._stored = stored
                self._reopen_tasks()

    def reload_corpus(self) -> None:
        """Take in the photos that other commands have added or removed."""
        corpus = self._load_corpus()
        if self.corpus.embeddings:
            corpus.load_embeddings(self.backbones)
        with self._lock:
            self.corpus = corpus
            self._reopen_tasks()
            self.catch_up()

    def _replay_new_labels(self) -> None:
        label_store = self.corpus.label_store
        label_store.replay(self.catalog.history(after=label_store.last_id))

    def _reopen_tasks(self) -> None:
        self._open = {name: self.corpus.label_store.complete(self._stored.get(name, Task(name))) for name in self._open}
        self.changed.set()
