"""The definition of a labelling task: its name, its classes, and the names that those classes used to have."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from curbside.catalog.catalog import Catalog
from curbside.errors import TaskError
from curbside.formatting import abbreviate_list
from curbside.models.triage_classes import BOX_TASK, LABEL_SPELLINGS, REASON_TASK, TASKS, VIEWS
from curbside.names import match_field, match_names, natural_sort_key, normalise_case, normalise_name

UNUSABLE = "unusable"
_MAX_CLASSES = 5000
_MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class Task:
    """One attribute to label, such as colour. A task is immutable, so its `with_…` methods return a changed copy.

    - `classes` maps each class to its description, which may be empty.
    - `target` is the number of labels wanted for each class.
    - `usable_only` excludes the photos that triage found unusable.

    The user's tables are never rewritten, so three fields record how to read the names in them:

    - `renamed` maps a former name to the class that it became.
    - `first_renamed` is for a name that two classes gave up in turn. It maps the name to the first of those classes,
      which is what the user's tables mean by it, while `renamed` follows the second.
    - `deleted` lists the names that the user's tables must not bring back as classes.
    """

    name: str
    classes: Mapping[str, str] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)
    target: int = 30
    usable_only: bool = True
    deleted: Sequence[str] = field(default_factory=list)
    first_renamed: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_definition(cls, definition: str) -> "Task":
        """Parse the JSON that `definition` gives."""
        return cls(**json.loads(definition))

    @property
    def definition(self) -> str:
        """The task as the JSON text that the catalog stores."""
        return json.dumps(asdict(self))

    @property
    def is_triage(self) -> bool:
        """Whether this is `usable` or `view`, which the app shows as one task with fixed classes."""
        return self.name in TASKS

    @property
    def storage_names(self) -> Sequence[str]:
        """The task names that its labels are stored under. One answer about a view fills both of triage's tasks."""
        return TASKS if self.is_triage else [self.name]

    @property
    def stored_classes(self) -> list[str]:
        """The classes that labels are stored as. They differ from `classes` only in triage's tasks."""
        return list(dict.fromkeys(LABEL_SPELLINGS[self.name].values()) if self.is_triage else self.classes)

    def match_values(self, values: Sequence[str]) -> dict[str, str]:
        """Map each imported value that names a class to that class. A current name takes priority over a former one."""
        return _follow_renames(values, self.renamed) | _match_ignoring_case(values, self.classes)

    def match_table_values(self, values: Iterable[str]) -> dict[str, str]:
        """Map each value of the user's own field that names a stored class to that class.

        A rename leaves the user's table as it was, so here a former name takes priority over a current one.
        """
        values = list(values)
        if self.is_triage:
            return {value: name for value in values if (name := LABEL_SPELLINGS[self.name].get(normalise_name(value)))}
        return self.match_values(values) | self._match_former_names(values)

    def with_classes(self, classes: Mapping[str, str]) -> "Task":
        """Add classes with their descriptions. An existing class keeps its description if the given one is empty."""
        merged, spellings = dict(self.classes), {normalise_case(name): name for name in self.classes}
        for given_name, description in classes.items():
            name = spellings.setdefault(normalise_case(given_name), _validate_name(given_name))
            merged[name] = description.strip() or merged.get(name, "")
        if len(merged) > _MAX_CLASSES:
            raise TaskError(f"{self.name!r} would have {len(merged):,} classes. The limit is {_MAX_CLASSES:,}.")
        return replace(self, classes=merged, deleted=_exclude_names(self.deleted, classes))

    def with_descriptions(self, descriptions: Mapping[str, str]) -> "Task":
        """Set the descriptions of these classes, adding any that is missing. An empty text clears a description."""
        task = self.with_classes(descriptions)
        updates = {task.find_class(name): description.strip() for name, description in descriptions.items()}
        return replace(task, classes={**task.classes, **updates})

    def with_classes_for(self, values: Iterable[str]) -> "Task":
        """Add a class for each of these label values that matches none yet. Triage's tasks are left unchanged."""
        values = list(values)
        unmatched = sorted(set(values) - set(self.match_values(values)), key=natural_sort_key)
        return self if self.is_triage else self.with_classes(dict.fromkeys(unmatched, ""))

    def drop_deleted(self, values: Iterable[str]) -> list[str]:
        """Return the values that are not names of deleted classes."""
        return _exclude_names(values, self.deleted)

    def find_class(self, name: str) -> str:
        """Return the class of this name, ignoring case, or raise a `TaskError` that lists the classes."""
        if (class_name := _match_ignoring_case([name], self.classes).get(name)) is None:
            listed = abbreviate_list(list(self.classes), 30) or "none"
            raise TaskError(f"{self.name!r} has no class {name!r}. It has: {listed}.")
        return class_name

    def merge_target(self, old: str, new: str) -> str | None:
        """Return the other class that `old` would be merged into if it were renamed to `new`, if there is one."""
        return _match_ignoring_case([new], set(self.classes) - {self.find_class(old)}).get(new)

    def with_renamed(self, old: str, new: str) -> "Task":
        """Rename the class `old` to `new`. If another class has that name, the two are merged."""
        old, new = self.find_class(old), self.merge_target(old, new) or _validate_name(new)
        if new == old:
            return self

        def redirect(renames: Mapping[str, str]) -> dict[str, str]:
            return {former: new if current == old else current for former, current in renames.items()}

        classes = {new if name == old else name: description for name, description in self.classes.items()}
        classes[new] = self.classes.get(new) or self.classes[old]
        renamed = redirect({**self.renamed, old: old})
        first_renamed = redirect({**self.first_renamed, **self._match_former_names([old])})
        deleted = _exclude_names(self.deleted, [old, new])
        return replace(self, classes=classes, renamed=renamed, first_renamed=first_renamed, deleted=deleted)

    def without_class(self, name: str) -> "Task":
        """Delete a class, and record its current and former names in `deleted`."""
        name = self.find_class(name)
        renames = [*self.renamed.items(), *self.first_renamed.items()]
        return replace(
            self,
            classes={other: description for other, description in self.classes.items() if other != name},
            renamed={former: current for former, current in self.renamed.items() if current != name},
            first_renamed={former: current for former, current in self.first_renamed.items() if current != name},
            deleted=sorted({*self.deleted, name, *(former for former, current in renames if current == name)}),
        )

    def _match_former_names(self, values: Sequence[str]) -> dict[str, str]:
        """Map each value that is a former name to the current name of the first class that had it."""
        return _follow_renames(values, self.renamed) | _follow_renames(values, self.first_renamed)


def stored_tasks(catalog: Catalog) -> dict[str, Task]:
    """Return the catalog's tasks by name, together with triage's two tasks, which always exist."""
    triage_tasks = {name: Task(name, dict.fromkeys([*VIEWS, UNUSABLE], ""), usable_only=False) for name in TASKS}
    return triage_tasks | {name: Task.from_definition(text) for name, text in catalog.tasks().items()}


def find_or_create_task(name: str, tasks: Mapping[str, Task], fields: Iterable[str]) -> Task:
    """Return the task of this name from `tasks`, or else a new one, spelled like the matching field if there is one."""
    if stored_name := match_field(name, tasks):
        return tasks[stored_name]
    if normalise_case(name) in (REASON_TASK, BOX_TASK):
        raise TaskError(f"The name {name!r} is reserved for the view task. Choose another name.")
    return Task(match_field(name, fields) or _validate_name(name))


def _match_ignoring_case(values: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    return match_names(values, names, (str, normalise_case))


def _follow_renames(values: Iterable[str], renames: Mapping[str, str]) -> dict[str, str]:
    return {value: renames[former] for value, former in _match_ignoring_case(values, renames).items()}


def _exclude_names(names: Iterable[str], excluded: Iterable[str]) -> list[str]:
    excluded_spellings = set(map(normalise_case, excluded))
    return [name for name in names if normalise_case(name) not in excluded_spellings]


def _validate_name(name: str) -> str:
    """Return a task's or class's name without surrounding spaces, or raise a `TaskError` if it can't be used."""
    stripped = name.strip()
    if not 0 < len(stripped) <= _MAX_NAME_LENGTH or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", stripped):
        raise TaskError(f"{name[:40]!r} can't be a name: give 1 to {_MAX_NAME_LENGTH} printable characters.")
    return stripped
