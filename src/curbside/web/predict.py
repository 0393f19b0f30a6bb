"""The prediction API."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from fastapi import HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header
from pydantic import BaseModel, Field

from curbside.errors import PhotoError
from curbside.images.decode import decode
from curbside.inference.prediction_table import unsure_reasons
from curbside.inference.predictor import Predictor
from curbside.inference.triage_network import TriageOutput, triage_network
from curbside.metrics import top_k_classes
from curbside.models.model import Model
from curbside.models.triage_classes import VIEWS
from curbside.parallel import cores
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.web.batching import Batcher, Row
from curbside.web.server import STATIC, Server, new_app
from curbside.web.uploads import QUEUE_FULL, UploadQueue

_TOP = 5
_BATCH = 8
_UPLOAD = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {
                "schema": {
                    "type": "object",
                    "required": ["file"],
                    "properties": {"file": {"type": "string", "format": "binary"}},
                }
            }
        },
    }
}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The request has no multipart field `file`."},
    408: {"description": "The upload stalled or was too slow."},
    413: {"description": "The upload is over the limit."},
    422: {"description": "The file is not a readable picture."},
    429: {"description": QUEUE_FULL},
}


class Guess(BaseModel):
    label: str = Field(description="The class, spelled as in the training labels.")
    name: str = Field(description="The class's display name.")
    confidence: float = Field(description="The calibrated probability of the class, from 0 to 1.")


class Prediction(Guess):
    unsure: bool = Field(description="Whether the answer should not be relied on.")
    unsure_reason: str | None = Field(
        description="Why the answer is unsure: unlike the training set, unknown make or low confidence."
    )
    top: list[Guess] = Field(description="The five likeliest classes, each with its label, name and confidence.")
    usable: bool | None = Field(None, description="Whether the photo shows a whole car. Only models that crop give it.")


class Verdict(BaseModel):
    usable: bool = Field(description="Whether the photo shows a whole, closed car from outside.")
    reason: str | None = Field(description="Why the photo is not usable, or null if it is usable.")
    confidence: float = Field(description="The probability that the verdict is right, from 0.5 to 1.")
    view: str | None = Field(description=f"One of {', '.join(VIEWS)}, if a car's outside is seen.")
    box: list[int] | None = Field(description="The car's left, top, right and bottom, in pixels of the upright photo.")


def serve_model(
    model: Model | None, unsure_below: float, host: str, port: int, largest_upload: int, queue: int
) -> Server:
    app, batchers, uploads = new_app("Curbside", "predict.html"), [], UploadQueue(queue, largest_upload)

    def endpoint(
        answer: Callable[[list[bytes]], list[Row]], batch: int, workers: int
    ) -> Callable[[Request], Awaitable[JSONResponse]]:
        answer([b""])  # which loads the networks, so that a damaged model stops the start
        batchers.append(batcher := Batcher(answer, batch, workers))

        async def respond(request: Request) -> JSONResponse:
            async with uploads.admit(request) as body:
                photo = _file_in(body, request.headers.get("content-type", ""))
                body.clear()  # The photo is a copy, and the queue counts these bytes once.
                row = await batcher(photo)
            if "error" in row:
                raise HTTPException(422, f"The file can't be used: {row['error']}.")
            return JSONResponse(row)

        return respond

    options: dict[str, Any] = {"responses": _REFUSALS, "openapi_extra": _UPLOAD}
    if model:
        batch = min(_BATCH, *(member.network.batch for member in model.members))
        networks = {member.network: replace(member.network, batch=batch) for member in model.members}
        served = replace(model, members=[replace(member, network=networks[member.network]) for member in model.members])
        # On small photos the event loop needs a core of its own.
        respond = endpoint(
            lambda photos: _predictions(served, photos, unsure_below), 2 * batch, max(1, cores() - (batch > 1))
        )
        app.post("/predict", summary="Classify a photo", response_model=Prediction, **options)(respond)
    app.post("/triage", summary="Triage a car photo", response_model=Verdict, **options)(
        endpoint(_verdicts, 1, cores())
    )
    app.get("/docs", include_in_schema=False)(lambda: FileResponse(STATIC / "api.html"))

    @app.get("/health", summary="Check that the server is up")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "classes": model.classes if model else None, "waiting": uploads.waiting}

    @app.get("/token", include_in_schema=False)
    async def token() -> JSONResponse:
        """Give the API page the token for its `curl` lines. The guard admits only clients that already have it."""
        return JSONResponse({"token": server.token}, headers={"cache-control": "no-store"})

    def close() -> None:
        for batcher in batchers:
            batcher.close()

    server = Server(app, host, port, largest_upload, close)
    return server


def _file_in(body: bytearray, content_type: str) -> bytes:
    kind, options = parse_options_header(content_type)
    files: list[bytearray] = []
    try:
        if kind == "multipart/form-data":
            with PushMultipartParser(options.get("boundary", ""), max_segment_count=32) as parser:
                for event in parser.parse(body):
                    if isinstance(event, MultipartSegment):
                        part = bytearray()
                        files += [part] if event.name == "file" else []
                    elif event:
                        part += event
    except MultipartError as error:
        raise HTTPException(400, f"The multipart body is damaged: {error}.") from error
    if len(files) != 1:
        raise HTTPException(400, "Send one photo as the multipart field `file`.")
    return bytes(files[0])


def _predictions(model: Model, photos: list[bytes], unsure_below: float) -> list[Row]:
    answer = Predictor(model).predict_images(photos)
    errors = answer.photos["error"].to_list()
    rows: list[Row] = []
    reasons = unsure_reasons(answer.photos, answer.probabilities, unsure_below).to_list()
    for at, best in enumerate(top_k_classes(answer.probabilities, _TOP).tolist()):
        chances = answer.probabilities[at].tolist()
        top = [
            {"label": model.classes[own], "confidence": round(chances[own], 6), "name": model.display_names[own]}
            for own in best
        ]
        verdict = {"usable": answer.photos["usable"][at]} if model.triages else {}
        rows.append(
            {"error": errors[at]}
            if errors[at]
            else {**top[0], "unsure": bool(reasons[at]), "unsure_reason": reasons[at], "top": top, **verdict}
        )
    return rows


def _verdicts(photos: list[bytes]) -> list[Row]:
    network = triage_network()
    try:
        photo = decode(photos[0], network.min_decoded_side)
    except PhotoError as error:
        return [{"error": str(error)}]
    found = TriageOutput.of(network.run_decoded(photo), {}).verdicts().row(0, named=True)
    sides = zip(BOX_COLUMNS, photo.size * 2, strict=True)
    box = None if found["x1"] is None else [round(found[edge] * side) for edge, side in sides]
    confidence = max(found["usable_probability"], 1 - found["usable_probability"])
    verdict = Verdict(usable=found["usable"], reason=found["why"], confidence=confidence, view=found["view"], box=box)
    return [verdict.model_dump()]
