"""A labelling session: a workspace's photos and open tasks, kept up to date with the catalog."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl

from curbside.catalog.actions import Action
from curbside.catalog.catalog import Catalog
from curbside.errors import TaskError
from curbside.labelling.class_edits import check_edit, describe_edit, labels_for_edit
from curbside.labelling.corpus import STILL_LISTING, Corpus, CorpusOptions
from curbside.labelling.inventory import load_inventory
from curbside.labelling.jobs import Job, StoppableProgress
from curbside.labelling.tasks import Task, find_or_create_task, stored_tasks
from curbside.labelling.work_queue import WorkQueue
from curbside.labelling.working_set import Selection, fits_one_pool
from curbside.models.backbone import Backbone
from curbside.progress import SILENT, Progress
from curbside.sources.photo_table import field_names

_MAX_FOUND_PHOTOS = 20_000  # The working set keeps this many results of the latest searches.


class LabellingSession:
    """The state that the app's requests and background threads share. Commands that change labels use it too.

    - `corpus` is replaced when photos are added, so read it once for each operation. In a large workspace it starts as
      the first sample, and `reload_corpus` replaces that with the working set. `loading` has the progress of that.
    - `job` is the latest work on the whole of a large workspace that the page has started.
    - `background_errors` holds the background threads' current error messages, for the page to show.
    - `changed` is set whenever a linear head may need refitting.
    """

    def __init__(self, catalog: Catalog, cache: Path, backbones: Sequence[Backbone], prompt: str, device: str) -> None:
        self.catalog, self.backbones = catalog, list(backbones)
        self._options, self._wanted = CorpusOptions(cache, prompt, device), Selection(catalog.revision())
        if fits_one_pool(catalog):
            self.corpus = Corpus.of_all_photos(catalog, self._options)
        else:
            self.corpus = Corpus.of_working_set(catalog, self._options, self._wanted, inventory=None)
        self._stored_tasks, self.loading = stored_tasks(catalog), StoppableProgress()
        self.job: Job | None = None
        self.background_errors: dict[str, str] = {}
        self.changed = threading.Event()
        self._open_tasks: dict[str, Task] = {}
        self._request_times: dict[str, float] = {}
        self._queues: dict[str, WorkQueue] = {}
        self._lock, self._reload_lock = threading.RLock(), threading.Lock()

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
            if list(after.classes) != list(before.classes):
                self.require_no_job(that_changes_labels=True)
            if after == before:
                self.save_task(before)
            else:
                description, details = describe_edit(before, after), {"screen": "classes"}
                action = Action(before.name, tab, description, details, before.definition, after.definition)
                self.catalog.actions.record(action, labels_for_edit(self.catalog, self.corpus, before, after))
            self.refresh()
            return self.task(task_name)

    def embed_all(self, progress: Progress) -> None:
        """Run the networks, in the calling thread, on every photo that the open tasks need before an Apply.

        In a working set those are only the labelled ones, since Apply then goes through the others itself.
        """
        corpus, tasks = self.corpus, self.open_tasks()
        corpus.load_embeddings(self.backbones)
        while corpus.embed_next_batch(tasks, labelled_only=corpus.is_working_set):
            needed = corpus.label_store.labels(tasks[0]).trusted if corpus.is_working_set else corpus.in_scope(tasks[0])
            progress.advance("Embedding photos", int((corpus.embedded & needed).sum()), int(needed.sum()))

    def refresh(self) -> None:
        """Load the labels and tasks that have been written to the catalog since the last call, by any process."""
        with self._lock:
            self._replay_new_labels()
            if (tasks := stored_tasks(self.catalog)) != self._stored_tasks:
                self._stored_tasks = tasks
                self._reopen_tasks()

    def is_corpus_outdated(self) -> bool:
        """Return whether `reload_corpus` would load other photos."""
        corpus = self.corpus
        if not corpus.is_working_set:
            return corpus.selection.revision != self.catalog.revision()
        return corpus.inventory is None or corpus.selection != self._wanted_selection()

    def reload_corpus(self, progress: Progress = SILENT) -> None:
        """Replace the corpus if other commands have added or removed photos, or another working set is wanted."""
        with self._reload_lock:
            if not self.is_corpus_outdated():
                return
            corpus = self._load_corpus(progress)
            if self.corpus.embeddings:
                corpus.load_embeddings(self.backbones)
                corpus.prepare_for_queries()
            for task in self.open_tasks():
                corpus.label_store.with_table_classes(task)  # This reads the table now, while no request has to wait.
            with self._lock:
                self.corpus = corpus
                self._reopen_tasks()
                self.refresh()

    def require_whole_workspace(self, task: Task) -> None:
        """Raise a `TaskError` until the corpus knows of every photo, and has the task's labelled ones."""
        corpus = self.corpus
        is_current = corpus.selection.revision == self.catalog.revision() and task.name in corpus.selection.tasks
        if corpus.is_working_set and not is_current:
            raise TaskError(STILL_LISTING)

    def draw_new_sample(self) -> None:
        """Ask for a working set with another random sample. The next `reload_corpus` loads it."""
        with self._lock:
            self._wanted = replace(self._wanted, draw=self._wanted.draw + 1)

    def add_to_working_set(self, keys: Sequence[int]) -> None:
        """Load a working set that also has the photos with these content keys."""
        with self._lock:
            self._wanted = replace(self._wanted, found=(*self._wanted.found, *keys)[-_MAX_FOUND_PHOTOS:])
        self.reload_corpus()

    def start_job(self, task: Task, title: str, work: Callable[[Progress], str], changes_labels: bool = False) -> None:
        """Start work on the whole workspace in the background, unless other work is running."""
        self.require_whole_workspace(task)
        with self._lock:
            self.require_no_job()
            self.job = Job(self.job.number + 1 if self.job else 1, title, work, changes_labels)

    def require_no_job(self, that_changes_labels: bool = False) -> None:
        """Raise a `TaskError` while a job is running, or only while one that changes labels is."""
        if (job := self.job) and job.outcome is None and (job.changes_labels or not that_changes_labels):
            raise TaskError(f"This must wait for the work in the side panel: {job.title}. You can stop that there.")

    def _wanted_selection(self) -> Selection:
        return replace(self._wanted, revision=self.catalog.revision(), tasks=frozenset(self._open_tasks.copy()))

    def _load_corpus(self, progress: Progress) -> Corpus:
        selection, inventory = self._wanted_selection(), self.corpus.inventory
        if fits_one_pool(self.catalog):
            return Corpus.of_all_photos(self.catalog, self._options)
        if inventory is None or self.corpus.selection.revision != selection.revision:
            inventory = load_inventory(self.catalog, self._options.cache, selection.revision, progress)
            selection = replace(self._wanted_selection(), revision=selection.revision)
        return Corpus.of_working_set(self.catalog, self._options, selection, inventory)

    def _replay_new_labels(self) -> None:
        corpus = self.corpus
        for labels in self.catalog.history_batches(after=corpus.label_store.last_id):
            corpus.label_store.replay(labels)
            if corpus.is_working_set and len(trusted := labels.filter(pl.col("source") != "model")):
                outside = trusted.filter(corpus.pool.find_rows(trusted["content"]) < 0)
                self._wanted = replace(
                    self._wanted, outside_label_id=max([self._wanted.outside_label_id, *outside["id"][-1:]])
                )

    def _reopen_tasks(self) -> None:
        tasks = [self._stored_tasks.get(name, Task(name)) for name in self._open_tasks]
        self._open_tasks = {task.name: self.corpus.label_store.with_table_classes(task) for task in tasks}
        self.changed.set()
