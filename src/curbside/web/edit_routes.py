"""The labelling app's routes that change labels or tasks, and that undo those changes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Depends

from curbside.errors import TaskError
from curbside.formatting import pluralise
from curbside.labelling import answers, auto_labels
from curbside.labelling.answers import NO_VERSION, Answer
from curbside.labelling.label_store import LABEL_SCREEN
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import Task
from curbside.labelling.undo import next_to_undo, undo
from curbside.progress import SILENT, Progress
from curbside.web.payloads import PAGE_SIZE, Json, describe_photos

MAX_SELECTED = 5000

# These are the types of fields in a JSON request body. A photo's id is its content hash.
Text = Annotated[str, Body(embed=True)]
Flag = Annotated[bool, Body()]
PhotoIds = Annotated[list[str], Body(embed=True, max_length=MAX_SELECTED)]
OptionalPhotoIds = Annotated[list[str], Body(embed=True, max_length=MAX_SELECTED, default_factory=list)]
Tab = Annotated[str | None, Body(embed=True, max_length=64)]
Screen = Annotated[Literal["queue", "grid", "review", "browse"], Body()]  # "queue" is `LABEL_SCREEN`.
ActionId = Annotated[int, Body(embed=True, ge=0, lt=2**63)]


def create_edit_router(session: LabellingSession, requested_task: Callable[..., Task]) -> APIRouter:
    """Create the routes. `requested_task` is the FastAPI dependency that gives a request's task."""
    router = APIRouter(prefix="/api")
    RequestedTask = Annotated[Task, Depends(requested_task)]  # noqa: N806

    @router.post("/answer")
    def save_answer(
        task: RequestedTask,
        photos: PhotoIds,
        label: Text,
        screen: Screen,
        shown: OptionalPhotoIds,
        versions: Annotated[dict[str, str], Body(default_factory=dict)],
        reason: Annotated[str | None, Body()] = None,
        tab: Tab = None,
    ) -> None:
        """Label photos. Those of a grid that were `shown` but deselected go to the front of the work queue."""
        answers.record_answer(session, task.name, Answer(photos, label, screen, reason, versions, shown), tab)
        if shown:
            session.queue(task).prioritise([photo for photo in shown if photo not in photos])

    @router.post("/box")
    def save_box(
        task: RequestedTask,
        photo: Text,
        box: Annotated[tuple[float, float, float, float], Body()],
        version: Text = NO_VERSION,
        screen: Screen = "queue",
        tab: Tab = None,
    ) -> Json:
        """Save a photo's corrected box, and return its new version."""
        return {"version": answers.record_box(session, task.name, photo, box, version, screen, tab)}

    @router.post("/skip")
    def skip_photos(task: RequestedTask, photos: PhotoIds, tab: Tab = None) -> None:
        """Stop offering these photos until the app is restarted."""
        answers.record_skip(session, task, photos, tab)
        session.queue(task).skipped.update(photos)

    @router.post("/pass-grid")
    def skip_grid(task: RequestedTask, photos: PhotoIds, shown: PhotoIds, label: Text, tab: Tab = None) -> None:
        """Leave a grid unlabelled, and offer its photos one at a time instead."""
        answers.record_grid_skip(session, task, Answer(photos, label, "grid", shown=shown), tab)
        session.queue(task).prioritise(shown)

    @router.post("/describe")
    def describe_class(task: RequestedTask, name: Text, description: Text, tab: Tab = None) -> None:
        """Set or clear the description of an existing class."""
        session.edit(task.name, lambda task: task.with_descriptions({task.find_class(name): description}), tab)

    @router.post("/classes")
    def add_classes(task: RequestedTask, classes: Annotated[dict[str, str], Body()], tab: Tab = None) -> None:
        """Add classes, given as a mapping from name to description."""
        session.edit(task.name, lambda task: task.with_classes(classes), tab)

    @router.post("/rename")
    def rename_class(task: RequestedTask, old: Text, new: Text, merge: Flag = False, tab: Tab = None) -> Json:
        """Rename a class. If that would merge two classes and `merge` is not set, only name the other class."""
        with session.writing(task.name) as current_task:
            merge_target = current_task.merge_target(old, new)
            if merge_target and not merge:
                return {"would_merge_into": merge_target}
            session.edit(task.name, lambda task: task.with_renamed(old, new), tab)
        return {"name": merge_target or new.strip()}

    @router.post("/delete-class")
    def delete_class(task: RequestedTask, name: Text, tab: Tab = None) -> None:
        """Delete a class, which leaves its photos unlabelled."""
        session.require_whole_workspace(task)
        session.edit(task.name, lambda task: task.without_class(name), tab)

    @router.post("/target")
    def set_target(task: RequestedTask, target: Annotated[int, Body()], tab: Tab = None) -> None:
        """Set the number of labels wanted for each class."""
        session.edit(task.name, partial(replace, target=target), tab)

    @router.post("/usable-only")
    def set_usable_only(task: RequestedTask, usable_only: Flag, tab: Tab = None) -> None:
        """Set whether the task excludes the photos that triage found unusable."""
        session.edit(task.name, partial(replace, usable_only=usable_only), tab)

    def change_model_labels(
        task: Task, tab: str | None, title: str, outcome: str, change: Callable[[Progress], int]
    ) -> Json:
        """Run `change`, and return its count of photos and whether it altered any label, which records an action.

        In a large workspace it is started as a job, which ends with `outcome` followed by that count.
        """
        if session.corpus.is_working_set:
            session.start_job(
                task, title, lambda progress: f"{outcome} {pluralise(change(progress), 'photo')}.", changes_labels=True
            )
            return {"started": True}
        latest_action = partial(session.catalog.actions.latest, task.storage_names, tab=tab)
        previous_action = latest_action()
        photo_count = change(SILENT)
        return {"photos": photo_count, "changed": latest_action() != previous_action}

    @router.post("/apply")
    def apply(task: RequestedTask, above: Annotated[float, Body()], seen_only: Flag = False, tab: Tab = None) -> Json:
        """Store the suggestions that have a confidence of at least `above` as model labels."""
        change = partial(auto_labels.apply_model_labels, session, task.name, above, tab, seen_only)
        return change_model_labels(task, tab, f"Apply to “{task.name}”", "Model-labelled", change)

    @router.post("/clear-model-labels")
    def clear_model_labels(task: RequestedTask, tab: Tab = None) -> Json:
        """Remove all of the task's model labels."""
        change = partial(auto_labels.clear_model_labels, session, task.name, tab)
        return change_model_labels(task, tab, f"Clearing of “{task.name}”", "Cleared the model labels of", change)

    @router.get("/undo")
    def preview_undo(task: RequestedTask, tab: str) -> Json:
        """Name the action that this tab would undo next, so that the page can ask first if it is someone else's."""
        if (action := next_to_undo(session, task, tab)) is None:
            raise TaskError("There is nothing to undo in this task.")
        return {"action": action.id, "description": action.description, "from_this_tab": action.tab == tab}

    @router.post("/undo")
    def undo_action(task: RequestedTask, action: ActionId) -> Json:
        """Undo an action, and return what the page needs to show that action's screen as it was before."""
        details = undo(session, task.name, action).details
        corpus, task, photos = session.corpus, session.task(task.name), details.get("photos", [])
        if details.get("skipped"):
            session.queue(task).skipped.difference_update(photos)
        session.queue(task).deprioritise(details.get("shown", []))
        shown_rows = corpus.pool.existing_rows(details.get("shown") or photos[:PAGE_SIZE])
        return {
            "screen": details["screen"],
            "label": details.get("label"),
            "photos": describe_photos(corpus, task, shown_rows, blind=details["screen"] == LABEL_SCREEN),
            "picked": answers.label_versions(corpus, task, corpus.pool.existing_rows(photos)),
        }

    @router.post("/keep")
    def keep_action(action: ActionId) -> None:
        """Make an action permanent, so that the next undo goes to the action before it."""
        session.catalog.actions.keep(action)

    return router
