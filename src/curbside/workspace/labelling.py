"""The API for tasks and their labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from curbside.formatting import pluralise
from curbside.pipelines.store import PathLike, absolute
from curbside.results import Applied
from curbside.settings import LABELLING_PORT, LOOPBACK, Settings
from curbside.sources.read import SourceLike, merge_file_arguments
from curbside.workspace.base import Base

if TYPE_CHECKING:
    from curbside.labelling.tasks import Task
    from curbside.web.server import Server


class Labelling(Base):
    def label(
        self,
        task: str,
        *sources: SourceLike,
        classes: Sequence[str] | Mapping[str, str] = (),
        host: str = LOOPBACK,
        port: int = LABELLING_PORT,
        preset: str | Path | None = None,
        **settings: Any,
    ) -> "Server":
        """Add the sources, and start the labelling app on all that was added. It runs at `url` until it is closed."""
        from curbside.pipelines import label
        from curbside.web.label import serve_labelling

        chosen = Settings.load(preset, **settings)
        for source in merge_file_arguments(sources):
            self._store.scan(self._store.add(source, chosen).files)
        session = label.open_session(self._store, chosen)
        opened = label.edit_task(session, task, classes) if classes else session.task(task)
        return serve_labelling(session, opened, host, port)

    def task(
        self,
        name: str,
        *,
        classes: Sequence[str] | Mapping[str, str] = (),
        rename: Mapping[str, str] | None = None,
        delete: Sequence[str] = (),
        target: int | None = None,
        clear_model_labels: bool = False,
    ) -> "Task":
        """Make or change a task.

        `classes` are added, with descriptions if they are a mapping. Renaming a class to another's name merges the
        two. The classes in `delete` go, and their photos become unlabelled.
        """
        from curbside.labelling import auto_labels
        from curbside.pipelines import label

        session = label.open_session(self._store, Settings())
        task = label.edit_task(session, name, classes, rename, delete, target)
        if clear_model_labels:
            self.progress.note(f"Cleared {pluralise(auto_labels.clear_model_labels(session, name), 'model label')}.")
        return task

    def apply(self, task: str, *, above: float = 0.9, preset: str | Path | None = None, **settings: Any) -> Applied:
        """Give model labels to the unlabelled photos that the task's head is at least this sure of."""
        from curbside.pipelines import label

        return label.apply(self._store, task, above, Settings.load(preset, **settings))

    def import_labels(self, task: str, source: SourceLike, **settings: Any) -> int:
        """Take a task's labels from a table or class folders. Returns how many pictures got one."""
        from curbside.pipelines import label

        return label.import_labels(self._store, task, source, Settings.load(**settings))

    def export_labels(
        self, task: str, target: PathLike | None = None, *, with_model: bool = False, overwrite: bool = False
    ) -> pl.DataFrame:
        """A task's labels, also written to `target`: a .csv file, or a new folder of class folders."""
        from curbside.pipelines import label

        return label.export_labels(self._store, task, absolute(target) if target else None, with_model, overwrite)
