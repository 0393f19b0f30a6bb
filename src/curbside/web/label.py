"""The labelling app's routes."""

from collections import defaultdict
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from fastapi import Body, Depends, FastAPI, HTTPException, Query, Response

from curbside.errors import PhotoError
from curbside.images.preview import preview
from curbside.labelling import browse
from curbside.labelling.corpus import Corpus
from curbside.labelling.exchange import labels_table
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import Task
from curbside.labelling.work_queue import WorkQueue
from curbside.storage import for_spreadsheets
from curbside.web.cards import cards, state
from curbside.web.server import Server, new_app

Json = dict[str, Any]
Text = Annotated[str, Body(embed=True)]
Contents = Annotated[list[str], Body(embed=True, max_length=1000)]
Page = Annotated[int, Query(ge=0)]

_PAGE_SIZE = 48
_SIDES = {"small": 360, "large": 1280}
_LARGEST_BODY = 2**20


def serve_labelling(session: LabellingSession, task: Task, host: str, port: int) -> Server:
    server = Server(labelling_app(session, task.name), host, port, _LARGEST_BODY, session.stop)
    session.start()
    return server


def labelling_app(session: LabellingSession, first_task: str) -> FastAPI:
    app = new_app("Curbside labelling", "label.html")
    queues: dict[str, WorkQueue] = defaultdict(WorkQueue)

    def opened(task: str = "") -> Task:
        return session.task(task or first_task)

    Opened = Annotated[Task, Depends(opened)]  # noqa: N806

    def paged(corpus: Corpus, task: Task, rows: np.ndarray, page: int) -> Json:
        shown = rows[page * _PAGE_SIZE : (page + 1) * _PAGE_SIZE].tolist()
        return {"total": len(rows), "pages": -(-len(rows) // _PAGE_SIZE), "photos": cards(corpus, task, shown)}

    @app.get("/photos/{content}")
    def photo(content: str, size: Literal["small", "large"] = "large") -> Response:
        pool = session.corpus.pool
        if (row := int(pool.rows_of(pl.Series([content]))[0])) < 0:
            raise HTTPException(404, "No such photo.")
        try:
            jpeg = preview(pool.photos["path"][row], _SIDES[size])
        except PhotoError as error:
            raise HTTPException(404, f"The photo can no longer be read: {error}.") from error
        return Response(jpeg, media_type="image/jpeg", headers={"cache-control": "private, max-age=86400"})

    @app.get("/api/state")
    def current_state(task: Opened) -> Json:
        return state(session, task)

    @app.post("/api/next")
    def next_photos(task: Opened, browser: Text, held: Contents, number: Annotated[int, Body(ge=1, le=50)]) -> Json:
        corpus, queue = session.corpus, queues[task.name]
        rows = queue.next_photos(corpus, task, browser, held, number)
        return {"photos": cards(corpus, task, rows, asking=True), "skipped": len(queue.skipped)}

    @app.post("/api/grid")
    def grid(task: Opened, browser: Text, label: Annotated[str | None, Body()] = None) -> Json:
        corpus = session.corpus
        label, rows = queues[task.name].grid(corpus, task, browser, label)
        return {"label": label, "photos": cards(corpus, task, rows)}

    @app.post("/api/answer")
    def answer(
        task: Opened,
        photos: Contents,
        label: Text,
        screen: Annotated[Literal["queue", "grid", "review", "browse"], Body()],
        reason: Annotated[str | None, Body()] = None,
    ) -> Json:
        return {"undo": session.answer(task.name, photos, label, reason, screen)}

    @app.post("/api/box")
    def correct_box(photo: Text, box: Annotated[tuple[float, float, float, float], Body()]) -> Json:
        return {"undo": session.correct_box(photo, box)}

    @app.post("/api/undo")
    def undo(key: Text) -> None:
        session.undo(key)

    @app.post("/api/skip")
    def skip(task: Opened, photos: Contents) -> None:
        queues[task.name].skipped.update(photos)

    @app.post("/api/unskip")
    def unskip(task: Opened) -> None:
        queues[task.name].skipped.clear()

    @app.post("/api/unpick")
    def unpick(task: Opened, photos: Contents) -> None:
        queues[task.name].unpick(photos)

    @app.get("/api/review")
    def review(task: Opened, page: Page = 0) -> Json:
        corpus = session.corpus
        return paged(corpus, task, browse.suspects(corpus, task), page)

    @app.get("/api/browse")
    def find(task: Opened, filters: Annotated[browse.Filters, Depends()], page: Page = 0) -> Json:
        corpus = session.corpus
        return paged(corpus, task, browse.found(corpus, task, filters), page)

    @app.get("/api/values")
    def values(field: str) -> list[str]:
        return browse.common_values(session.corpus, field)

    @app.post("/api/classes")
    def add_classes(task: Opened, classes: Annotated[dict[str, str], Body(embed=True)]) -> Json:
        return state(session, session.edit(task.name, lambda task: task.with_classes(classes)))

    @app.post("/api/rename")
    def rename(task: Opened, old: Text, new: Text) -> Json:
        return state(session, session.edit(task.name, lambda task: task.with_renamed(old, new)))

    @app.post("/api/aims")
    def set_aims(task: Opened, target: Annotated[int, Body()], usable_only: Annotated[bool, Body()]) -> Json:
        return state(
            session, session.edit(task.name, lambda task: replace(task, target=target, usable_only=usable_only))
        )

    @app.get("/api/apply")
    def preview_apply(task: Opened, above: float) -> Json:
        accuracy = learner.accuracy(above) if (learner := session.corpus.learner(task)) else None
        return {"photos": len(session.applicable(task.name, above)), "accuracy": asdict(accuracy) if accuracy else None}

    @app.post("/api/apply")
    def apply(task: Opened, above: Annotated[float, Body(embed=True)]) -> Json:
        return {"photos": session.apply(task.name, above)}

    @app.get("/api/labels.csv")
    def export(task: Opened, with_model: bool = False) -> Response:
        table = for_spreadsheets(labels_table(session.corpus, task, with_model), relative=False)
        headers = {"content-disposition": 'attachment; filename="labels.csv"'}
        return Response(table.write_csv(float_precision=4), media_type="text/csv", headers=headers)

    return app
