"""The prediction server, which classifies and triages uploaded photos."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header
from pydantic import BaseModel, Field

from curbside.cpus import usable_cpus
from curbside.errors import PhotoError
from curbside.images.decode import decode
from curbside.images.framing import whole_frame
from curbside.inference.predictor import Predictor
from curbside.inference.thresholds import unsure_reasons
from curbside.inference.triage_network import TriageOutput, triage_network
from curbside.metrics import top_k_classes
from curbside.models.device_choice import CPU
from curbside.models.model import Model
from curbside.models.runtime import Network
from curbside.models.triage_classes import VIEWS
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.web.batching import Batcher, BatchFunction, Result
from curbside.web.server import Server, create_app
from curbside.web.uploads import QUEUE_FULL, UploadQueue

_TOP_K = 5
_MAX_NETWORK_BATCH = 8
# The routes parse their own bodies, so FastAPI can't derive these parts of the OpenAPI description.
_FORM_SCHEMA = {"type": "object", "required": ["file"], "properties": {"file": {"type": "string", "format": "binary"}}}
_UPLOAD_OPENAPI = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM_SCHEMA}}}}
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    400: {"description": "The request has no multipart field `file`."},
    408: {"description": "The upload stalled or was too slow."},
    413: {"description": "The upload is over the limit."},
    422: {"description": "The file is not a readable photo."},
    429: {"description": QUEUE_FULL},
}


class Guess(BaseModel):
    """One class and its probability."""

    label: str = Field(description="The class, spelled as in the training labels.")
    name: str = Field(description="The class's display name.")
    confidence: float = Field(description="The calibrated probability of the class, from 0 to 1.")


class Prediction(Guess):
    """The likeliest class of a photo, and whether that answer can be relied on."""

    unsure: bool = Field(description="Whether the answer should not be relied on.")
    unsure_reason: str | None = Field(
        description="Why the answer is unsure: unlike the training set, unknown make or low confidence."
    )
    top: list[Guess] = Field(description="The five likeliest classes, each with its label, name and confidence.")
    usable: bool | None = Field(None, description="Whether the photo shows a whole car. Only models that crop give it.")


class Verdict(BaseModel):
    """Triage's assessment of a car photo."""

    usable: bool = Field(description="Whether the photo shows a whole, closed car from outside.")
    reason: str | None = Field(description="Why the photo is not usable, or null if it is usable.")
    confidence: float = Field(description="The probability that the verdict is right, from 0.5 to 1.")
    view: str | None = Field(description=f"One of {', '.join(VIEWS)}, if the photo shows a car's exterior.")
    box: list[int] | None = Field(description="The car's left, top, right and bottom, in pixels of the upright photo.")


def serve_model(
    model: Model | None, device: str, unsure_below: float, host: str, port: int, max_upload_bytes: int, queue: int
) -> Server:
    """Start and return a server with `/triage` and, if a model is given, `/predict`.

    The networks run on `device`, a chosen device of this machine. `max_upload_bytes` limits a request's size in bytes,
    and `queue` the number of complete uploads that may be waiting.
    """
    app = create_app("Curbside", {"/": "predict.html", "/docs": "api.html"})
    uploads, cleanup = UploadQueue(queue, max_upload_bytes), ExitStack()

    def add_route(path: str, process: BatchFunction, batch_size: int, workers: int, **documentation: Any) -> None:
        process([b""])  # This loads the networks, so that a damaged model stops the server from starting.
        batcher = Batcher(process, batch_size, workers)
        cleanup.callback(batcher.close)

        @app.post(path, responses=_ERROR_RESPONSES, openapi_extra=_UPLOAD_OPENAPI, **documentation)
        async def respond(request: Request) -> JSONResponse:
            async with uploads.admit(request) as body:
                photo = _extract_file(body, request.headers.get("content-type", ""))
                body.clear()  # The photo is a copy, and the queue counts these bytes only once.
                result = await batcher.submit(photo)
            if "error" in result:
                raise HTTPException(422, f"The file can't be used: {result['error']}.")
            return JSONResponse(result)

    if model:
        batch_size = min(_MAX_NETWORK_BATCH, *(member.network.batch for member in model.members))
        model = model.with_networks(lambda network: _for_serving(network, device, batch_size))
        # A network that takes batches is fast on small photos, and the event loop then needs a core of its own.
        workers = max(1, usable_cpus() - 1) if batch_size > 1 else usable_cpus()
        classify = partial(_classify_uploads, model, unsure_below)
        uploads_per_batch = _MAX_NETWORK_BATCH if model.uses_gpu else 2 * batch_size
        add_route(
            "/predict", classify, uploads_per_batch, workers, summary="Classify a photo", response_model=Prediction
        )
    triage = partial(_triage_uploads, network := _for_serving(triage_network(), device, 1))
    uploads_per_batch = _MAX_NETWORK_BATCH if network.runner else 1
    add_route("/triage", triage, uploads_per_batch, usable_cpus(), summary="Triage a car photo", response_model=Verdict)

    @app.get("/health", summary="Check that the server is up")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "classes": model.classes if model else None, "waiting": uploads.waiting}

    @app.get("/token", include_in_schema=False)
    async def get_token() -> JSONResponse:
        """Give the API page the token for its `curl` lines. The guard admits only clients that already have it."""
        return JSONResponse({"token": server.token}, headers={"cache-control": "no-store"})

    server = Server(app, host, port, max_upload_bytes, cleanup.close)
    return server


def _for_serving(network: Network, device: str, cpu_batch_size: int) -> Network:
    """Return the network on the device with small batches, since a lone request is padded to a whole one."""
    network = network.on(device)
    if network.device == CPU and network.batch <= cpu_batch_size:
        return network
    return replace(network, batch=min(network.batch, cpu_batch_size), gpu_batch_limit=_MAX_NETWORK_BATCH)


def _extract_file(body: bytearray, content_type: str) -> bytes:
    """Return the field `file` of a multipart body, or raise a 400 unless there is exactly one."""
    media_type, options = parse_options_header(content_type)
    fields: list[tuple[str | None, bytearray]] = []
    try:
        if media_type == "multipart/form-data":
            with PushMultipartParser(options.get("boundary", ""), max_segment_count=32) as parser:
                for event in parser.parse(body):
                    if isinstance(event, MultipartSegment):
                        fields.append((event.name, field_content := bytearray()))
                    elif event:
                        field_content.extend(event)
    except MultipartError as error:
        raise HTTPException(400, f"The multipart body is damaged: {error}.") from error
    files = [content for name, content in fields if name == "file"]
    if len(files) != 1:
        raise HTTPException(400, "Send one photo as the multipart field `file`.")
    return bytes(files[0])


def _classify_uploads(model: Model, unsure_below: float, photos: list[bytes]) -> list[Result]:
    """Return the fields of a `Prediction` for each uploaded file, or an `error` if the file can't be decoded."""
    predictions, results = Predictor(model).predict_images(photos), []
    errors, names = predictions.photos["error"].to_list(), model.display_names
    reasons = unsure_reasons(predictions.photos, predictions.probabilities, unsure_below).to_list()
    for row, top_classes in enumerate(top_k_classes(predictions.probabilities, _TOP_K).tolist()):
        probabilities = predictions.probabilities[row].tolist()
        top = [
            {"label": model.classes[index], "confidence": round(probabilities[index], 6), "name": names[index]}
            for index in top_classes
        ]
        result = {**top[0], "unsure": bool(reasons[row]), "unsure_reason": reasons[row], "top": top}
        if model.triages:
            result["usable"] = predictions.photos["usable"][row]
        results.append({"error": errors[row]} if errors[row] else result)
    return results


def _triage_uploads(network: Network, photos: list[bytes]) -> list[Result]:
    """Return the fields of a `Verdict` for each uploaded file, or an `error` if the file can't be decoded."""
    results: dict[int, Result] = {}
    frames, sizes = [], {}
    for index, photo in enumerate(photos):
        try:
            image = decode(photo, network.min_decoded_side)
        except PhotoError as error:
            results[index] = {"error": str(error)}
        else:
            frames.append(whole_frame(image, network.side))
            sizes[index] = image.size
    if frames:
        verdicts = TriageOutput.from_outputs(network.run(np.stack(frames)), {}).verdicts()
        for (index, size), row in zip(sizes.items(), verdicts.iter_rows(named=True), strict=True):
            results[index] = _describe_verdict(row, size).model_dump()
    return [results[index] for index in range(len(photos))]


def _describe_verdict(row: dict[str, Any], size: tuple[int, int]) -> Verdict:
    edge_scales = zip(BOX_COLUMNS, (*size, *size), strict=True)
    box = None if row["x1"] is None else [round(row[edge] * pixels) for edge, pixels in edge_scales]
    confidence = max(row["usable_probability"], 1 - row["usable_probability"])
    return Verdict(
        usable=row["usable"], reason=row["unusable_reason"], confidence=confidence, view=row["view"], box=box
    )
