"""The labelling app's routes that change labels or tasks, and undo those changes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends

from curbside.errors import TaskError
from curbside.labelling import answers, auto_labels
from curbside.labelling.answers import UNLABELLED, Answer
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import Task
from curbside.labelling.undo import next_to_undo, undo
from curbside.labelling.work_queue import WorkQueues
from curbside.web.cards import PAGE_SIZE, cards, versions_by_content

MOST_PICKED = 5000

Json = dict[str, Any]
Text = Annotated[str, Body(embed=True)]
Contents = Annotated[list[str], Body(embed=True, max_length=MOST_PICKED)]
OptionalContents = Annotated[list[str], Body(embed=True, max_length=MOST_PICKED, default_factory=list)]
Tab = Annotated[str | None, Body(embed=True, max_length=64)]
Screen = Annotated[Literal["queue", "grid", "review", "browse"], Body()]
ActionId = Annotated[int, Body(embed=True, ge=0, lt=2**63)]


def change_routes(session: LabellingSession, queues: WorkQueues, opened: Callable[..., Task]) -> APIRouter:
    router = APIRouter(prefix="/api")
    Opened = Annotated[Task, Depends(opened)]  # noqa: N806

    @router.post("/answer")
    def answer(
        task: Opened,
        photos: Contents,
        label: Text,
        screen: Screen,
        shown: OptionalContents,
        versions: Annotated[dict[str, str], Body(default_factory=dict)],
        reason: Annotated[str | None, Body()] = None,
        tab: Tab = None,
    ) -> None:
        answers.record_answer(session, task.name, Answer(photos, label, screen, reason, versions, shown), tab)
        if shown:
            queues[task].unpick([content for content in shown if content not in photos])

    @router.post("/box")
    def correct_box(
        task: Opened,
        photo: Text,
        box: Annotated[tuple[float, float, float, float], Body()],
        version: Text = UNLABELLED,
        screen: Screen = "queue",
        tab: Tab = None,
    ) -> Json:
        return {"version": answers.record_box(session, task.name, photo, box, version, screen, tab)}

    @router.post("/skip")
    def skip(task: Opened, photos: Contents, tab: Tab = None) -> None:
        answers.record_skip(session, task, photos, tab)
        queues[task].skipped.update(photos)

    @router.post("/pass-grid")
    def pass_grid(task: Opened, photos: Contents, shown: Contents, label: Text, tab: Tab = None) -> None:
        answers.record_passed_grid(session, task, photos, shown, label, tab)
        queues[task].unpick(shown)

    @router.post("/describe")
    def describe(task: Opened, name: Text, description: Text, tab: Tab = None) -> None:
        session.edit(task.name, lambda task: task.with_description(name, description), tab)

    @router.post("/classes")
    def add_classes(task: Opened, classes: Annotated[dict[str, str], Body()], tab: Tab = None) -> None:
        session.edit(task.name, lambda task: task.with_classes(classes), tab)

    @router.post("/rename")
    def rename(task: Opened, old: Text, new: Text, merge: Annotated[bool, Body()] = False, tab: Tab = None) -> Json:
        """A rename that would merge two classes is made only with `merge`. Otherwise the other class is named."""
        with session.writing(task.name) as current:
            if (target := current.merge_target(old, new)) and not merge:
                return {"would_merge_into": target}
            session.edit(task.name, lambda task: task.with_renamed(old, new), tab)
        return {"name": target or new.strip()}

    @router.post("/delete-class")
    def delete_class(task: Opened, name: Text, tab: Tab = None) -> None:
        session.edit(task.name, lambda task: task.without_class(name), tab)

    @router.post("/target")
    def set_target(task: Opened, target: Annotated[int, Body()], tab: Tab = None) -> None:
        session.edit(task.name, lambda task: replace(task, target=target), tab)

    @router.post("/usable-only")
    def set_usable_only(task: Opened, usable_only: Annotated[bool, Body()], tab: Tab = None) -> None:
        session.edit(task.name, lambda task: replace(task, usable_only=usable_only), tab)

    def change_model_labels(task: Task, tab: str | None, change: Callable[[], int]) -> Json:
        """A change that alters no label records no action, and the page has to say so."""
        latest = partial(session.catalog.actions.latest, task.label_tasks, tab=tab)
        before, photos = latest(), change()
        return {"photos": photos, "changed": latest() != before}

    @router.post("/apply")
    def apply(
        task: Opened,
        above: Annotated[float, Body()],
        seen_only: Annotated[bool, Body()] = False,
        tab: Tab = None,
    ) -> Json:
        return change_model_labels(
            task, tab, lambda: auto_labels.apply_model_labels(session, task.name, above, tab, seen_only)
        )

    @router.post("/clear-model-labels")
    def clear_model_labels(task: Opened, tab: Tab = None) -> Json:
        return change_model_labels(task, tab, lambda: auto_labels.clear_model_labels(session, task.name, tab))

    @router.get("/undo")
    def preview_undo(task: Opened, tab: str) -> Json:
        if (action := next_to_undo(session, task, tab)) is None:
            raise TaskError("There is nothing to undo in this task.")
        return {"action": action.id, "description": action.description, "from_this_tab": action.tab == tab}

    @router.post("/undo")
    def undo_action(task: Opened, action: ActionId) -> Json:
        """Returns what the page needs to show the action's screen as it was before."""
        details = undo(session, task.name, action).details
        corpus, task, photos = session.corpus, session.task(task.name), details.get("photos", [])
        if details.get("skipped"):
            queues[task].skipped.difference_update(photos)
        queues[task].forget_unpicked(details.get("shown", []))
        shown = corpus.pool.known_rows(details.get("shown") or photos[:PAGE_SIZE])
        return {
            "screen": details["screen"],
            "label": details.get("label"),
            "photos": cards(corpus, task, shown, asking=details["screen"] == "queue"),
            "picked": versions_by_content(corpus, task, corpus.pool.known_rows(photos)),
        }

    @router.post("/keep")
    def keep_action(action: ActionId) -> None:
        """Let undo pass over an action that can't be undone."""
        session.catalog.actions.keep(action)

    return router
