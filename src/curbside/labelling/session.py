"""A labelling session: a workspace's photos and open tasks, kept up to date with the catalog."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from curbside.catalog.actions import Action
from curbside.catalog.catalog import Catalog
from curbside.labelling.class_edits import check_edit, describe_edit, labels_for_edit
from curbside.labelling.corpus import Corpus
from curbside.labelling.tasks import Task, find_or_create_task, stored_tasks
from curbside.labelling.work_queue import WorkQueue
from curbside.models.backbone import Backbone
from curbside.progress import Progress
from curbside.sources.photo_table import field_names


class LabellingSession:
    """The state that the app's requests and background threads share. Commands that change labels use it too.

    - `corpus` is replaced when photos are added, so read it once for each operation.
    - `background_errors` holds the background threads' current error messages, for the page to show.
    - `changed` is set whenever a linear head may need refitting.
    """

    def __init__(self, catalog: Catalog, cache: Path, backbones: Sequence[Backbone], prompt: str, device: str) -> None:
        self.catalog, self.backbones = catalog, list(backbones)
        self._load_corpus = lambda: Corpus(catalog, cache, prompt, device)
        self.corpus, self._stored_tasks = self._load_corpus(), stored_tasks(catalog)
        self.background_errors: dict[str, str] = {}
        self.changed = threading.Event()
        self._open_tasks: dict[str, Task] = {}
        self._request_times: dict[str, float] = {}
        self._queues: dict[str, WorkQueue] = {}
        self._lock = threading.RLock()

    def task_names(self) -> list[str]:
        """Return the names of the stored tasks, and of the open ones that have not been stored yet."""
        return list(self._stored_tasks | self._open_tasks)

    def task(self, name: str) -> Task:
        """Open and return a task, with a class for each value in the user's field of that name.

        A name that no task has gives a new task. The background threads embed photos and fit heads for open tasks.
        """
        if name not in self._open_tasks:
            with self._lock:
                task = find_or_create_task(name, self._stored_tasks, field_names(self.corpus.pool.photos))
                name = task.name
                self._open_tasks[name] = self.corpus.label_store.with_table_classes(task)
                self.changed.set()
        self._request_times[name] = time.monotonic()
        return self._open_tasks[name]

    def open_tasks(self, max_idle_seconds: float = float("inf")) -> list[Task]:
        """Return the open tasks that `task` has been asked for within the given time."""
        cutoff = time.monotonic() - max_idle_seconds
        return [self._open_tasks[name] for name, requested in self._request_times.copy().items() if requested > cutoff]

    def queue(self, task: Task) -> WorkQueue:
        """Return a task's work queue. Triage's two tasks share their labels, so they share one queue."""
        return self._queues.setdefault(task.storage_names[0], WorkQueue())

    @contextmanager
    def writing(self, task_name: str) -> Iterator[Task]:
        """Lock out all other writers and yield the task as it is now, so that a check stays true until the commit."""
        with self._lock, self.catalog.writing:
            self.refresh()
            yield self.task(task_name)
            self._replay_new_labels()
            self.changed.set()

    def save_task(self, task: Task) -> None:
        """Store a task if it differs from the catalog's, so that classes from the user's table outlive that table."""
        if self._stored_tasks.get(task.name) != task:
            self.catalog.record_task(task.name, task.definition)

    def edit(self, task_name: str, change: Callable[[Task], Task], tab: str | None = None) -> Task:
        """Apply `change` to a task and to the labels that it affects, as one action, and return the new task."""
        with self.writing(task_name) as before:
            after = change(before)
            check_edit(before, after)
            if after == before:
                self.save_task(before)
            else:
                description, details = describe_edit(before, after), {"screen": "classes"}
                action = Action(before.name, tab, description, details, before.definition, after.definition)
                self.catalog.actions.record(action, labels_for_edit(self.catalog, self.corpus, before, after))
            self.refresh()
            return self.task(task_name)

    def embed_all(self, progress: Progress) -> None:
        """Run the networks, in the calling thread, on every photo that the open tasks need."""
        corpus, tasks = self.corpus, self.open_tasks()
        corpus.load_embeddings(self.backbones)
        while corpus.embed_next_batch(tasks):
            progress.advance("Embedding photos", int(corpus.embedded.sum()), int(corpus.in_scope(tasks[0]).sum()))

    def refresh(self) -> None:
        """Load the labels and tasks that have been written to the catalog since the last call, by any process."""
        with self._lock:
            self._replay_new_labels()
            if (tasks := stored_tasks(self.catalog)) != self._stored_tasks:
                self._stored_tasks = tasks
                self._reopen_tasks()

    def reload_corpus(self) -> None:
        """Replace the corpus, to reflect the photos that other commands have added or removed."""
        corpus = self._load_corpus()
        if self.corpus.embeddings:
            corpus.load_embeddings(self.backbones)
        with self._lock:
            self.corpus = corpus
            self._reopen_tasks()
            self.refresh()

    def _replay_new_labels(self) -> None:
        label_store = self.corpus.label_store
        label_store.replay(self.catalog.history(after=label_store.last_id))

    def _reopen_tasks(self) -> None:
        tasks = [self._stored_tasks.get(name, Task(name)) for name in self._open_tasks]
        self._open_tasks = {task.name: self.corpus.label_store.with_table_classes(task) for task in tasks}
        self.changed.set()
