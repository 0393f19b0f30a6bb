"""Running an ONNX network on the CPU, without torch."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from curbside.errors import ModelError
from curbside.images.decode import Box, DecodedImage
from curbside.images.framing import DEFAULT_OVERSAMPLING, ImageInput, crop_batch
from curbside.parallel import chunked, cores, map_on_workers
from curbside.storage import cache_key

Runner = Callable[[np.ndarray], np.ndarray]

_IMPORTING, _FIRST_USE = threading.Lock(), threading.Lock()

GPU_BATCH = 32


@dataclass(frozen=True)
class GpuForm:
    """A network as torch runs it on a GPU, whose outputs differ slightly from those of its CPU graph."""

    arithmetic: str  # the kind of device and the precision, such as `cuda-bfloat16`
    run: Runner = field(repr=False, compare=False)


@dataclass(frozen=True)
class Network:
    """A graph from uint8 [batch, side, side, 3] to a row of numbers for each photo."""

    file: Path
    id: str  # a hash of the graph, or of all that it was made from
    side: int
    batch: int
    detail: float = DEFAULT_OVERSAMPLING
    gpu: GpuForm | None = None
    _compiled: list[Any] = field(default_factory=list, init=False, repr=False, compare=False)
    _compiling: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False, compare=False)
    _idle: list[Any] = field(default_factory=list, init=False, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's worker compiles each network once, however many shards it is sent."""
        return _in_worker, (self.file, self.id, self.side, self.batch, self.detail)

    @property
    def cache_key(self) -> str:
        """Covers everything that affects the outputs for a photo."""
        return cache_key(self.id, self.side, self.detail, self.gpu.arithmetic if self.gpu else _cpu_precision())

    def on_cpu(self) -> "Network":
        """The network as a saved model runs it."""
        return replace(self, gpu=None) if self.gpu else self

    def stream(self, pictures: Sequence[tuple[ImageInput, Box]]) -> Iterator[tuple[np.ndarray, list[str | None]]]:
        """Outputs and errors, shard by shard and in order."""

        return map_on_workers(self.run_shard, chunked(pictures, self.shard_size))

    @property
    def shard_size(self) -> int:
        if self.gpu:
            return GPU_BATCH
        return 8 if self.batch == 1 else 24 * self.batch

    def run_shard(self, pictures: Sequence[tuple[ImageInput, Box]]) -> tuple[np.ndarray, list[str | None]]:
        frames, errors = crop_batch(pictures, self.side, self.detail)
        return self.run(frames), errors

    @property
    def min_decoded_side(self) -> int:
        """The side that a whole photo is decoded at, or above."""
        return round(self.detail * self.side)

    def run_decoded(self, photo: DecodedImage) -> np.ndarray:
        return self.run(np.asarray(photo.resized((self.side, self.side)))[None])

    def run(self, frames: np.ndarray) -> np.ndarray:
        """Every batch is padded to one size, so that a photo's answer never depends on its company."""
        if self.gpu:
            return self.gpu.run(frames)
        try:
            request = self._idle.pop()
        except IndexError:
            request = self.compile().create_infer_request()
        outputs = []
        for some in chunked(frames, self.batch):
            request.get_input_tensor().data[: len(some)] = some
            request.infer(share_outputs=True)
            outputs.append(request.get_output_tensor().data[: len(some)].copy())
        self._idle.append(request)
        return np.concatenate(outputs)

    def graph(self) -> Any:
        try:
            graph = openvino_core().read_model(self.file)
        except RuntimeError as error:
            raise ModelError(f"{self.file} is missing or damaged. Copy the model again, or retrain it.") from error
        graph.reshape([self.batch, self.side, self.side, 3])
        return graph

    def compile(self) -> Any:
        with self._compiling:
            if not self._compiled:
                try:
                    self._compiled.append(compiled(self.graph()))
                except RuntimeError as error:
                    cause = str(error).strip().splitlines()[-1]  # The lines before it name OpenVINO's source files.
                    raise ModelError(f"OpenVINO read {self.file}, but can't run it on this machine: {cause}") from error
            return self._compiled[0]


def compiled(graph: Any) -> Any:
    options = {"NUM_STREAMS": cores(), "INFERENCE_NUM_THREADS": cores(), "ENABLE_CPU_PINNING": False}
    ready = openvino_core().compile_model(graph, "CPU", options | {"INFERENCE_PRECISION_HINT": _cpu_precision()})
    # OpenVINO sets up its NumPy bindings on first use, and two threads that get there together
    # deadlock on the interpreter's lock. So the first use is here, alone.
    with _FIRST_USE:
        first = ready.create_infer_request()
        first.get_input_tensor().data.fill(0)
        first.infer(share_outputs=True)
    return ready


@cache
def _cpu_precision() -> str:
    """On ARM, OpenVINO defaults to float16, whose range is too small for a transformer's activations."""
    default = openvino_core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    return "bf16" if default == "bf16" else "f32"


@cache
def _in_worker(*fields: Any) -> Network:
    return Network(*fields)


def openvino_core() -> Any:
    with _IMPORTING:
        return _imported_core()


@cache
def _imported_core() -> Any:
    # Importing OpenVINO's converter reports to Intel. The package does without it when the import fails.
    converter = "openvino.tools.ovc"
    blocked = sys.modules.setdefault(converter, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if blocked:
            del sys.modules[converter]
    return openvino.Core()
