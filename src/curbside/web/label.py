"""The labelling app, and its routes that hand out and find photos."""

from dataclasses import asdict
from typing import Annotated, Literal
from urllib.parse import quote

import numpy as np
import polars as pl
from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse

from curbside.errors import PhotoError
from curbside.images.preview import preview
from curbside.labelling import browse
from curbside.labelling.answers import count_replaced
from curbside.labelling.auto_labels import confident_rows, unseen_counts
from curbside.labelling.conflicts import ConflictError
from curbside.labelling.corpus import Corpus
from curbside.labelling.import_export import labels_table, with_group_ids
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import Task
from curbside.labelling.work_queue import WorkQueues
from curbside.labelling.workers import BackgroundWorkers
from curbside.settings import LABELLING_PORT, LOOPBACK
from curbside.sources.photo_table import Source
from curbside.storage import escape_for_spreadsheets
from curbside.web.cards import PAGE_SIZE, cards, state, versions_by_content
from curbside.web.label_changes import MOST_PICKED, Contents, Json, OptionalContents, Text, change_routes
from curbside.web.server import Server, new_app

Page = Annotated[int, Query(ge=0)]

_SIDES = {"small": 360, "large": 1280}
_LARGEST_BODY = 2**20


def serve_labelling(session: LabellingSession, task: Task, host: str, port: int) -> Server:
    workers = BackgroundWorkers(session)
    server = Server(labelling_app(session, task.name, host), host, port, _LARGEST_BODY, workers.stop)
    workers.start()
    return server


def labelling_app(session: LabellingSession, first_task: str, host: str = LOOPBACK) -> FastAPI:
    app = new_app("Curbside labelling", "label.html")
    queues = WorkQueues()

    def opened(task: str = "") -> Task:
        return session.task(task or first_task)

    Opened = Annotated[Task, Depends(opened)]  # noqa: N806
    app.include_router(change_routes(session, queues, opened))

    @app.exception_handler(ConflictError)
    def conflict(request: Request, error: ConflictError) -> JSONResponse:
        """The page is sent the photos as they are now, so that it can show what has changed."""
        corpus, task = session.corpus, opened(request.query_params.get("task", ""))
        photos = cards(corpus, task, corpus.pool.known_rows(error.contents[:PAGE_SIZE]))
        return JSONResponse({"detail": str(error), "changed": error.contents, "photos": photos}, 409)

    def paged(corpus: Corpus, task: Task, rows: np.ndarray, page: int) -> Json:
        shown = rows[page * PAGE_SIZE : (page + 1) * PAGE_SIZE]
        return {"total": len(rows), "pages": -(-len(rows) // PAGE_SIZE), "photos": cards(corpus, task, shown)}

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
    def current_state(task: Opened, request: Request) -> Json:
        # The page's own address won't do for the command that starts the app again, since it may be a tunnel's.
        port = request.scope["server"][1]
        options = [
            *(["--host", host] if host != LOOPBACK else []),
            *(["--port", str(port)] if port != LABELLING_PORT else []),
        ]
        return state(session, task) | {"address_options": options}

    @app.post("/api/next")
    def next_photos(
        task: Opened,
        tab: Text,
        held: Contents,
        resumed: OptionalContents,
        number: Annotated[int, Body(ge=1, le=50)],
    ) -> Json:
        corpus, queue = session.corpus, queues[task]
        rows = queue.next_photos(corpus, task, tab, held, number, resumed)
        return {"photos": cards(corpus, task, rows, asking=True), "skipped": len(queue.skipped)}

    @app.post("/api/grid")
    def grid(task: Opened, tab: Text, label: Annotated[str | None, Body()] = None) -> Json:
        corpus = session.corpus
        label, rows = queues[task].grid(corpus, task, tab, label)
        return {"label": label, "photos": cards(corpus, task, rows)}

    @app.post("/api/hold")
    def renew_leases(task: Opened, tab: Text, held: Contents) -> Json:
        return {"lost": queues[task].renew(session.corpus, task, tab, held)}

    @app.post("/api/unskip")
    def unskip(task: Opened) -> None:
        queues[task].skipped.clear()

    @app.post("/api/replaced-labels")
    def replaced_labels(task: Opened, photos: Contents, label: Text) -> int:
        return count_replaced(session.corpus, task, photos, label)

    @app.get("/api/review")
    def review(task: Opened, page: Page = 0) -> Json:
        corpus = session.corpus
        return paged(corpus, task, browse.suspects(corpus, task), page)

    @app.get("/api/browse")
    def find(task: Opened, filters: Annotated[browse.Filters, Depends()], page: Page = 0) -> Json:
        corpus = session.corpus
        return paged(corpus, task, browse.found(corpus, task, filters), page)

    @app.get("/api/matches")
    def all_matches(task: Opened, filters: Annotated[browse.Filters, Depends()]) -> dict[str, str]:
        """The version of each photo that Browse finds, on any page, up to the most that one answer may label."""
        corpus = session.corpus
        return versions_by_content(corpus, task, browse.found(corpus, task, filters)[:MOST_PICKED])

    @app.get("/api/values")
    def values(field: str) -> list[str]:
        return browse.common_values(session.corpus, field)

    @app.get("/api/apply")
    def preview_apply(task: Opened, above: float) -> Json:
        corpus, (unseen, unseen_labelled) = session.corpus, unseen_counts(session, task)
        accuracy = learner.accuracy(above) if (learner := corpus.learner(task)) else None
        return {
            "photos": len(confident_rows(corpus, task, learner, above)),
            "accuracy": asdict(accuracy) if accuracy else None,
            "unseen": unseen,
            "unseen_labelled": unseen_labelled,
        }

    @app.get("/api/labels.csv")
    def export(task: Opened, with_model: bool = False) -> Response:
        sources = [Source(*row) for row in session.catalog.sources()]
        table = with_group_ids(labels_table(session.corpus, task, with_model), sources)
        table = escape_for_spreadsheets(table, relative=False)
        name = quote(f"{task.name}-labels.csv", safe="")
        headers = {"content-disposition": f"attachment; filename*=UTF-8''{name}"}
        # Without a byte order mark, Excel reads the file in the system's legacy encoding.
        return Response(table.write_csv(float_precision=4, include_bom=True), media_type="text/csv", headers=headers)

    return app
