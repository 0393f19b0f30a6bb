"""A task: a field to label, its classes, and the names that they have had."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from curbside.catalog.catalog import Catalog
from curbside.errors import TaskError
from curbside.formatting import abbreviate_list
from curbside.models.triage_classes import BOX_TASK, REASON_TASK, TASKS, VIEWS
from curbside.names import match_field, match_names, natural_sort_key, normalise_case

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
    deleted: Sequence[str] = field(default_factory=list)  # names that the user's tables must not bring back
    # When two classes in turn give up one name, `renamed` follows the second, and the user's tables the first.
    first_renamed: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_definition(cls, definition: str) -> "Task":
        return cls(**json.loads(definition))

    @property
    def definition(self) -> str:
        """The task as the catalog stores it."""
        return json.dumps(asdict(self))

    @property
    def label_tasks(self) -> Sequence[str]:
        """The names that its labels are stored under. One answer about a view fills both of triage's tasks."""
        return TASKS if self.is_triage else [self.name]

    @property
    def is_triage(self) -> bool:
        return self.name in TASKS

    def spellings(self, values: Iterable[str]) -> dict[str, str]:
        """The class that each value means, where there is one. A class's name beats another's former name."""
        values = list(values)
        return _renamed_to(values, self.renamed) | match_names(values, self.classes, (str, normalise_case))

    def table_spellings(self, values: Iterable[str]) -> dict[str, str]:
        """The same for the user's own field. A rename leaves that as it was, so there a former name comes first."""
        values = list(values)
        return self.spellings(values) | _renamed_to(values, self.renamed) | _renamed_to(values, self.first_renamed)

    def with_classes(self, classes: Mapping[str, str]) -> "Task":
        """Add classes, or give new descriptions to those that it has."""
        merged, existing = dict(self.classes), {normalise_case(name): name for name in self.classes}
        for typed, description in classes.items():
            name = existing.setdefault(normalise_case(typed), _checked(typed))
            merged[name] = description.strip() or merged.get(name, "")
        if len(merged) > MAX_CLASSES:
            raise TaskError(f"{self.name!r} would have {len(merged):,} classes. The limit is {MAX_CLASSES:,}.")
        return replace(self, classes=merged, deleted=_without(self.deleted, classes))

    def with_description(self, name: str, description: str) -> "Task":
        """An empty description clears the class's, which `with_classes` never does."""
        return replace(self, classes={**self.classes, self.class_named(name): description.strip()})

    def covering(self, values: Iterable[str]) -> "Task":
        """With a class for every one of these labels."""
        values = list(values)
        unknown = sorted(set(values) - set(self.spellings(values)), key=natural_sort_key)
        return self if self.is_triage else self.with_classes(dict.fromkeys(unknown, ""))

    def class_named(self, name: str) -> str:
        if (existing := match_names([name], self.classes, (str, normalise_case)).get(name)) is None:
            raise TaskError(
                f"{self.name!r} has no class {name!r}. It has: {abbreviate_list(list(self.classes), 30) or 'none'}."
            )
        return existing

    def merge_target(self, old: str, new: str) -> str | None:
        """The other class that `old` would be merged into if it were renamed to `new`."""
        return match_names([new], set(self.classes) - {self.class_named(old)}, (str, normalise_case)).get(new)

    def with_renamed(self, old: str, new: str) -> "Task":
        """Renaming a class to another's name merges the two."""
        old, new = self.class_named(old), self.merge_target(old, new) or _checked(new)
        if new == old:
            return self
        classes = {new if name == old else name: text for name, text in self.classes.items()}
        classes[new] = self.classes.get(new) or self.classes[old]
        first_renamed = _renamed_to([old], self.renamed) | _renamed_to([old], self.first_renamed)
        renamed, first_renamed = (
            {former: new if now == old else now for former, now in names.items()}
            for names in ({**self.renamed, old: old}, {**self.first_renamed, **first_renamed})
        )
        deleted = _without(self.deleted, [old, new])
        return replace(self, classes=classes, renamed=renamed, first_renamed=first_renamed, deleted=deleted)

    def without_class(self, name: str) -> "Task":
        name = self.class_named(name)
        former_names = [former for former, now in (*self.renamed.items(), *self.first_renamed.items()) if now == name]
        return replace(
            self,
            classes={other: text for other, text in self.classes.items() if other != name},
            renamed={former: now for former, now in self.renamed.items() if now != name},
            first_renamed={former: now for former, now in self.first_renamed.items() if now != name},
            deleted=sorted({*self.deleted, name, *former_names}),
        )

    def covering_table(self, values: Iterable[str]) -> "Task":
        """With a class for every value in the user's own field, except for the classes that were deleted."""
        return self.covering(_without(values, self.deleted))


def stored_tasks(catalog: Catalog) -> dict[str, Task]:
    of_triage = {name: Task(name, dict.fromkeys([*VIEWS, UNUSABLE], ""), usable_only=False) for name in TASKS}
    return of_triage | {name: Task.from_definition(text) for name, text in catalog.tasks().items()}


def task_named(name: str, tasks: Mapping[str, Task], fields: Iterable[str]) -> Task:
    """A stored task, or a new one that is spelled like the field of its name."""
    if known := match_field(name, tasks):
        return tasks[known]
    if normalise_case(name) in (REASON_TASK, BOX_TASK):
        raise TaskError(f"{name!r} is kept for the view task's own use. Choose another name.")
    return Task(match_field(name, fields) or _checked(name))


def _renamed_to(values: Iterable[str], renamed: Mapping[str, str]) -> dict[str, str]:
    return {value: renamed[old] for value, old in match_names(values, renamed, (str, normalise_case)).items()}


def _without(names: Iterable[str], unwanted: Iterable[str]) -> list[str]:
    spellings = set(map(normalise_case, unwanted))
    return [name for name in names if normalise_case(name) not in spellings]


def _checked(name: str) -> str:
    if not 0 < len(name.strip()) <= _LONGEST_NAME or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", name.strip()):
        raise TaskError(f"{name[:40]!r} can't be a name: give 1 to {_LONGEST_NAME} printable characters.")
    return name.strip()
