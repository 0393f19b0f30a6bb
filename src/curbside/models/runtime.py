"""Runs an ONNX network on the CPU with OpenVINO, without torch."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from curbside.cpus import usable_cpus
from curbside.errors import ModelError
from curbside.images.decode import Box, DecodedImage
from curbside.images.framing import DEFAULT_OVERSAMPLING, ImageInput, crop_batch
from curbside.parallel import chunked, map_on_workers
from curbside.storage import cache_key

Runner = Callable[[np.ndarray], np.ndarray]  # It maps uint8 [photo, side, side, 3] frames to [photo, output].

GPU_BATCH_SIZE = 32

_IMPORT_LOCK, _WARM_UP_LOCK = threading.Lock(), threading.Lock()


@dataclass(frozen=True)
class GpuRunner:
    """Runs a network in torch on a GPU. Its outputs differ slightly from those of the ONNX graph on a CPU."""

    arithmetic: str  # The kind of device and the precision, such as `cuda-bfloat16`.
    run: Runner = field(repr=False, compare=False)


class _InferenceSession:
    """The run-time state of one network: its compiled model, and the inference requests that no thread is using."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._compiled_model: Any = None
        self._idle_requests: list[Any] = []

    def compile_once(self, read_graph: Callable[[], Any]) -> None:
        """Read and compile the graph, unless that has been done. Other threads wait for the first one to finish."""
        with self._lock:
            if self._compiled_model is None:
                self._compiled_model = compile_graph(read_graph())

    @contextmanager
    def borrow_request(self) -> Iterator[Any]:
        """Lend the calling thread an inference request of the compiled model."""
        with self._lock:
            request = self._idle_requests.pop() if self._idle_requests else self._compiled_model.create_infer_request()
        yield request
        self._idle_requests.append(request)


@dataclass(frozen=True)
class Network:
    """An ONNX graph from uint8 [batch, side, side, 3] frames to a row of outputs for each frame.

    The graph is compiled when it first runs, and several threads may run it at once.
    """

    file: Path
    id: str  # A hash of the graph, or of everything that it was made from.
    side: int
    batch: int  # The batch size that the graph is compiled for.
    detail: float = DEFAULT_OVERSAMPLING  # A crop is decoded at this multiple of `side`, or above, before resizing.
    gpu: GpuRunner | None = None  # If set, it runs instead of the graph.
    _session: _InferenceSession = field(default_factory=_InferenceSession, init=False, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle to one shared object in each process, so that a cluster's worker compiles a network only once."""
        return _shared_network, (self.file, self.id, self.side, self.batch, self.detail)

    @property
    def cache_key(self) -> str:
        """A key that covers everything that affects the outputs for a photo."""
        return cache_key(self.id, self.side, self.detail, self.gpu.arithmetic if self.gpu else _cpu_precision())

    @property
    def shard_size(self) -> int:
        """The number of photos in one unit of work for a thread or a cluster's worker."""
        if self.gpu:
            return GPU_BATCH_SIZE
        return 8 if self.batch == 1 else 24 * self.batch

    @property
    def min_decoded_side(self) -> int:
        """The smallest side, in pixels, that a whole photo may be decoded at for this network."""
        return round(self.detail * self.side)

    def on_cpu(self) -> "Network":
        """Return the network without its GPU runner, which is how a saved model runs it."""
        return replace(self, gpu=None) if self.gpu else self

    def stream(self, crops: Sequence[tuple[ImageInput, Box]]) -> Iterator[tuple[np.ndarray, list[str | None]]]:
        """Run the crops in parallel shards, and yield the result of `run_shard` for each shard, in order."""
        return map_on_workers(self.run_shard, chunked(crops, self.shard_size))

    def run_shard(self, crops: Sequence[tuple[ImageInput, Box]]) -> tuple[np.ndarray, list[str | None]]:
        """Decode and run (image, box) pairs. Return their outputs, and each one's decoding error or None."""
        frames, errors = crop_batch(crops, self.side, self.detail)
        return self.run(frames), errors

    def run_decoded(self, image: DecodedImage) -> np.ndarray:
        """Return the [1, output] outputs for the whole of an image that is already decoded."""
        return self.run(np.asarray(image.resized((self.side, self.side)))[None])

    def run(self, frames: np.ndarray) -> np.ndarray:
        """Return the [frame, output] outputs for any number of uint8 frames.

        Every batch is padded to one size, so that a photo's outputs never depend on the other photos in its batch.
        """
        if self.gpu:
            return self.gpu.run(frames)
        self.compile()
        outputs = []
        with self._session.borrow_request() as request:
            for batch in chunked(frames, self.batch):
                request.get_input_tensor().data[: len(batch)] = batch
                request.infer(share_outputs=True)
                outputs.append(request.get_output_tensor().data[: len(batch)].copy())
        return np.concatenate(outputs)

    def graph(self) -> Any:
        """Read the file as a new, uncompiled OpenVINO model whose input has this network's batch size."""
        try:
            graph = openvino_core().read_model(self.file)
        except RuntimeError as error:
            raise ModelError(f"{self.file} is missing or damaged. Copy the model again, or retrain it.") from error
        graph.reshape([self.batch, self.side, self.side, 3])
        return graph

    def compile(self) -> None:
        """Compile the graph if it isn't compiled yet. `run` does so too, so call this only to pay the cost early."""
        try:
            self._session.compile_once(self.graph)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]  # The lines before it name OpenVINO's source files.
            raise ModelError(f"OpenVINO read {self.file}, but can't run it on this machine: {cause}") from error


def compile_graph(graph: Any) -> Any:
    """Compile an OpenVINO model for the CPU, with one inference stream for each core, and run it once."""
    options = {"NUM_STREAMS": usable_cpus(), "INFERENCE_NUM_THREADS": usable_cpus(), "ENABLE_CPU_PINNING": False}
    model = openvino_core().compile_model(graph, "CPU", options | {"INFERENCE_PRECISION_HINT": _cpu_precision()})
    # OpenVINO sets up its NumPy bindings on first use, and two threads that get there together deadlock on the
    # interpreter's lock. So the first use is here, in one thread at a time.
    with _WARM_UP_LOCK:
        request = model.create_infer_request()
        request.get_input_tensor().data.fill(0)
        request.infer(share_outputs=True)
    return model


def openvino_core() -> Any:
    """Return the process's `openvino.Core`. OpenVINO is imported on the first call, without its telemetry."""
    with _IMPORT_LOCK:
        return _import_core()


@cache
def _import_core() -> Any:
    # Importing OpenVINO's converter reports to Intel. The package does without it when the import fails.
    converter = "openvino.tools.ovc"
    blocked = sys.modules.setdefault(converter, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if blocked:
            del sys.modules[converter]
    return openvino.Core()


@cache
def _cpu_precision() -> str:
    """Return `bf16` where that is OpenVINO's default for this CPU, and otherwise `f32`.

    On ARM the default is float16, whose range is too small for a transformer's activations.
    """
    default = openvino_core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    return "bf16" if default == "bf16" else "f32"


@cache
def _shared_network(*fields: Any) -> Network:
    return Network(*fields)
