"""A task: a field to label, its classes, and the names that they have had."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace

import polars as pl

from curbside.catalog.catalog import Catalog
from curbside.errors import TaskError
from curbside.names import folded, match_field, match_names, natural_order
from curbside.progress import some
from curbside.triage.vocabulary import BOX_TASK, REASON_TASK, TASKS, VIEWS

UNUSABLE = "unusable"
MAX_CLASSES = 5000
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Task:
    name: str
    classes: Mapping[str, str] = field(default_factory=dict)  # each with its description, or ""
    renamed: Mapping[str, str] = field(default_factory=dict)  # for labels that stay as they are in the user's tables
    target: int = 30  # labels wanted for each class
    usable_only: bool = True  # pass over what triage found unusable

    @property
    def is_triage(self) -> bool:
        return self.name in TASKS

    def spellings(self, values: Iterable[str]) -> dict[str, str]:
        """The class that each value means, where there is one."""
        values = list(values)
        former = {value: self.renamed[old] for value, old in match_names(values, self.renamed, (str, folded)).items()}
        return match_names(values, self.classes, (str, folded)) | former

    def with_classes(self, classes: Mapping[str, str]) -> "Task":
        """Add classes, or give new descriptions to those that it has."""
        merged, existing = dict(self.classes), {folded(name): name for name in self.classes}
        for typed, description in classes.items():
            name = existing.setdefault(folded(typed), _checked(typed))
            merged[name] = description.strip() or merged.get(name, "")
        if len(merged) > MAX_CLASSES:
            raise TaskError(f"{self.name!r} would have {len(merged):,} classes. The limit is {MAX_CLASSES:,}.")
        return replace(self, classes=merged)

    def covering(self, values: Iterable[str]) -> "Task":
        """With a class for every one of these labels."""
        values = list(values)
        unknown = sorted(set(values) - set(self.spellings(values)), key=natural_order)
        return self if self.is_triage else self.with_classes(dict.fromkeys(unknown, ""))

    def with_renamed(self, old: str, new: str) -> "Task":
        """Renaming a class to another's name merges the two."""
        if (existing := match_names([old], self.classes, (str, folded)).get(old)) is None:
            raise TaskError(f"{self.name!r} has no class {old!r}. It has: {some(list(self.classes), 30) or 'none'}.")
        others = [name for name in self.classes if name != existing]
        new = match_names([new], others, (str, folded)).get(new) or _checked(new)
        classes = {new if name == existing else name: text for name, text in self.classes.items()}
        classes[new] = self.classes.get(new) or self.classes[existing]
        renamed = {
            former: new if now == existing else now for former, now in {**self.renamed, existing: existing}.items()
        }
        return replace(self, classes=classes, renamed=renamed)


def stored_tasks(catalog: Catalog) -> dict[str, Task]:
    of_triage = {name: Task(name, dict.fromkeys([*VIEWS, UNUSABLE], ""), usable_only=False) for name in TASKS}
    return of_triage | {name: Task(**json.loads(text)) for name, text in catalog.tasks().items()}


def task_named(name: str, tasks: Mapping[str, Task], fields: Iterable[str]) -> Task:
    """A stored task, or a new one that is spelled like the field of its name."""
    if known := match_field(name, tasks):
        return tasks[known]
    if folded(name) in (REASON_TASK, BOX_TASK):
        raise TaskError(f"{name!r} is kept for the view task's own use. Choose another name.")
    return Task(match_field(name, fields) or _checked(name))


def store_task(catalog: Catalog, task: Task, before: Task) -> None:
    """Save a task. The labels of renamed classes get a new entry each, so that their history stays."""
    if task.is_triage and list(task.classes) != list(before.classes):
        raise TaskError(f"The classes of {task.name!r} are triage's, and are fixed. Make a new task for others.")
    if task.target < 1:
        raise TaskError("A target is at least 1.")
    moved = {name: task.renamed[name] for name in before.classes if name not in task.classes}
    with catalog.writing:
        labels = catalog.history(task=task.name).unique(["content", "source"], keep="last") if moved else None
        if labels is not None:
            labels = labels.filter(pl.col("value").is_in(list(moved))).with_columns(pl.col("value").replace(moved))
        catalog.record_task(task.name, json.dumps(asdict(task)), None if labels is None else labels.drop("id"))


def _checked(name: str) -> str:
    if not 0 < len(name.strip()) <= _LONGEST_NAME or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", name.strip()):
        raise TaskError(f"{name[:40]!r} can't be a name: give 1 to {_LONGEST_NAME} printable characters.")
    return name.strip()
