"""The labelling app, with the routes that hand out and find photos. Those that store changes are in `edit_routes`."""

import math
from dataclasses import asdict
from typing import Annotated, Literal
from urllib.parse import quote

import numpy as np
from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from curbside.errors import PhotoError
from curbside.images.preview import jpeg_preview
from curbside.labelling import answers, auto_labels, browse
from curbside.labelling.corpus import Corpus
from curbside.labelling.import_export import iter_csv, iter_label_tables
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import Task
from curbside.labelling.workers import BackgroundWorkers
from curbside.progress import Progress
from curbside.settings import LABELLING_PORT, LOOPBACK
from curbside.web.edit_routes import MAX_SELECTED, OptionalPhotoIds, PhotoIds, Text, create_edit_router
from curbside.web.payloads import PAGE_SIZE, Json, describe_photos, describe_task
from curbside.web.server import Server, create_app

Page = Annotated[int, Query(ge=0)]
QueryFilters = Annotated[browse.Filters, Depends()]

_PREVIEW_PIXELS = {"small": 360, "large": 1280}
_MAX_BODY_BYTES = 2**20


def serve_labelling(session: LabellingSession, task: Task, host: str, port: int) -> Server:
    """Start the labelling app on `task`, together with its background threads, and return the running server."""
    workers = BackgroundWorkers(session)
    server = Server(_create_labelling_app(session, task.name, host), host, port, _MAX_BODY_BYTES, workers.stop)
    workers.start()
    return server


def _create_labelling_app(session: LabellingSession, default_task: str, host: str) -> FastAPI:
    """Create the app. Each route works on the task in its query parameter `task`, or else on `default_task`."""
    app = create_app("Curbside labelling", {"/": "label.html"})

    def requested_task(task: str = "") -> Task:
        return session.task(task or default_task)

    RequestedTask = Annotated[Task, Depends(requested_task)]  # noqa: N806
    app.include_router(create_edit_router(session, requested_task))

    @app.exception_handler(answers.ConflictError)
    def report_conflict(request: Request, error: answers.ConflictError) -> JSONResponse:
        """Answer with a 409 and the photos as they are now, so that the page can show what has changed."""
        corpus, task = session.corpus, requested_task(request.query_params.get("task", ""))
        photos = describe_photos(corpus, task, corpus.pool.existing_rows(error.contents[:PAGE_SIZE]))
        return JSONResponse({"detail": str(error), "changed": error.contents, "photos": photos}, 409)

    @app.get("/photos/{content}")
    def get_preview(content: str, size: Literal["small", "large"] = "large") -> Response:
        """Return a reduced JPEG of the photo that has this content hash."""
        pool = session.corpus.pool
        if not (rows := pool.existing_rows([content]).tolist()):
            raise HTTPException(404, "The workspace has no such photo.")
        try:
            jpeg = jpeg_preview(pool.photos["path"][rows[0]], _PREVIEW_PIXELS[size])
        except PhotoError as error:
            raise HTTPException(404, f"The photo can no longer be read: {error}.") from error
        return Response(jpeg, media_type="image/jpeg", headers={"cache-control": "private, max-age=86400"})

    @app.get("/api/state")
    def get_state(task: RequestedTask, request: Request) -> Json:
        """Describe the task, and give the command-line options that would restart the app at the same address."""
        # The page can't derive these from its own address, which may be a tunnel's.
        _, port = request.scope["server"]
        options = ["--host", host] if host != LOOPBACK else []
        options += ["--port", str(port)] if port != LABELLING_PORT else []
        return describe_task(session, task) | {"address_options": options}

    @app.post("/api/next")
    def lease_next_photos(
        task: RequestedTask,
        tab: Text,
        held: PhotoIds,
        resumed: OptionalPhotoIds,
        number: Annotated[int, Body(ge=1, le=50)],
    ) -> Json:
        """Lease `number` more photos to a tab's Label screen. `held` lists those that it has already."""
        corpus, queue = session.corpus, session.queue(task)
        rows = queue.next_photos(corpus, task, tab, held, number, resumed)
        return {"photos": describe_photos(corpus, task, rows, blind=True), "skipped": len(queue.skipped)}

    @app.post("/api/grid")
    def lease_grid(task: RequestedTask, tab: Text, label: Annotated[str | None, Body()] = None) -> Json:
        """Lease a grid of similar photos to a tab."""
        corpus = session.corpus
        label, rows = session.queue(task).next_grid(corpus, task, tab, label)
        return {"label": label, "photos": describe_photos(corpus, task, rows)}

    @app.post("/api/hold")
    def renew_leases(task: RequestedTask, tab: Text, held: PhotoIds) -> Json:
        """Renew a tab's leases, and list the photos that it has lost."""
        return {"lost": session.queue(task).renew_leases(session.corpus, task, tab, held)}

    @app.post("/api/unskip")
    def offer_skipped_photos(task: RequestedTask) -> None:
        """Put the skipped photos back in the work queue."""
        session.queue(task).skipped.clear()

    @app.post("/api/replaced-labels")
    def count_replaced_labels(task: RequestedTask, photos: PhotoIds, label: Text) -> int:
        """Count the trusted labels that labelling these photos would change."""
        return answers.count_replaced_labels(session.corpus, task, photos, label)

    @app.get("/api/review")
    def list_suspect_labels(task: RequestedTask, page: Page = 0) -> Json:
        """Return a page of the photos whose labels are likeliest to be wrong."""
        corpus = session.corpus
        return _describe_page(corpus, task, browse.rows_to_review(corpus, task), page)

    @app.get("/api/browse")
    def find_photos(task: RequestedTask, filters: QueryFilters, page: Page = 0) -> Json:
        """Return a page of the photos that match the filters."""
        corpus = session.corpus
        return _describe_page(corpus, task, browse.find_photos(corpus, task, filters), page)

    @app.get("/api/matches")
    def list_all_matches(task: RequestedTask, filters: QueryFilters) -> dict[str, str]:
        """Return the label version of every matching photo, up to the number that one answer may label."""
        corpus = session.corpus
        return answers.label_versions(corpus, task, browse.find_photos(corpus, task, filters)[:MAX_SELECTED])

    @app.post("/api/search-workspace")
    def search_workspace(task: RequestedTask, filters: Annotated[browse.Filters, Body(embed=True)]) -> None:
        """Start a search of all of a large workspace, which adds its results to the working set."""

        def search(progress: Progress) -> str:
            keys, summary = browse.search_workspace(
                session.catalog, session.corpus, task, filters, MAX_SELECTED, progress
            )
            session.add_to_working_set(keys)
            return summary

        session.start_job(task, "Search of all photos", search)

    @app.post("/api/new-sample")
    def draw_new_sample() -> None:
        """Replace the working set's random sample with another, in the background."""
        session.draw_new_sample()

    @app.post("/api/stop-job")
    def stop_job() -> None:
        """Ask the running job to stop."""
        if session.job:
            session.job.progress.stop()

    @app.get("/api/values")
    def list_field_values(field: str) -> list[str]:
        """Return a field's commonest values, for the filter form to suggest."""
        return browse.common_values(session.corpus, field)

    @app.get("/api/apply")
    def preview_apply(task: RequestedTask, above: float) -> Json:
        """Say how many photos Apply would label, how accurately, and how many photos it still has to wait for."""
        corpus = session.corpus
        unprocessed, unprocessed_labelled = auto_labels.count_unprocessed(session, task)
        learner = corpus.learner(task)
        accuracy = learner.accuracy(above) if learner else None
        return {
            "photos": len(auto_labels.confident_rows(corpus, task, learner, above)),
            "accuracy": asdict(accuracy) if accuracy else None,
            "unseen": unprocessed,
            "unseen_labelled": unprocessed_labelled,
        }

    @app.get("/api/labels.csv")
    def download_labels(task: RequestedTask, with_model: bool = False) -> Response:
        """Return the task's labels as a CSV file."""
        session.require_whole_workspace(task)
        # Without a byte order mark, Excel reads the file in the system's legacy encoding.
        parts = iter_csv(iter_label_tables(session.catalog, session.corpus, task, with_model), include_bom=True)
        disposition = "attachment; filename*=UTF-8''" + quote(f"{task.name}-labels.csv", safe="")
        return StreamingResponse(parts, media_type="text/csv", headers={"content-disposition": disposition})

    return app


def _describe_page(corpus: Corpus, task: Task, rows: np.ndarray, page: int) -> Json:
    photos = describe_photos(corpus, task, rows[page * PAGE_SIZE : (page + 1) * PAGE_SIZE])
    return {"total": len(rows), "pages": math.ceil(len(rows) / PAGE_SIZE), "photos": photos}
