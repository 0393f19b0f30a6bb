"""Runs an ONNX network on its device: on the CPU with OpenVINO, which needs no torch, and on a GPU through a runner."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from curbside.cpus import usable_cpus
from curbside.errors import ModelError
from curbside.formatting import first_line
from curbside.images.decode import Box
from curbside.images.framing import DEFAULT_OVERSAMPLING, ImageInput, crop_batch
from curbside.models.device_choice import CLUSTER_PREFIX, CPU
from curbside.parallel import call_in_process, chunked, map_on_workers
from curbside.storage import cache_key

Decoded = TypeVar("Decoded")

_MIN_PHOTOS_FOR_A_PROCESS = 32  # Fewer, as from a server's requests, are decoded sooner than they are handed over.
# On the sample frames, rounding puts the two runtimes 0.03 apart for SigLIP, and 0.06 for MobileNetV3.
_MAX_RUNTIME_DIFFERENCE = 0.15

_IMPORT_LOCK, _WARM_UP_LOCK = threading.Lock(), threading.Lock()


class Runner(Protocol):
    """A network that is loaded on a GPU. Its outputs differ slightly from OpenVINO's."""

    arithmetic: str  # The runtime, the kind of device and the precision, such as `torch-cuda-bfloat16`.
    batch_size: int

    def run(self, frames: np.ndarray) -> np.ndarray:
        """Return the [frame, output] outputs for any number of uint8 frames."""


class _InferenceSession:
    """The run-time state of one network: its compiled model or its runner, and the requests that no thread is using."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._compiled_model: Any = None
        self._idle_requests: list[Any] = []
        self._loaded: list[Runner | None] = []
        self.on_other_devices: dict[str, Network] = {}

    def load_once(self, load: Callable[[], Runner | None]) -> Runner | None:
        """Return the result of the first call's `load`. Other threads wait for the first one to finish."""
        with self._lock:
            self._loaded = self._loaded or [load()]
        return self._loaded[0]

    def compile_once(self, read_graph: Callable[[], Any], precision: str | None) -> None:
        """Read and compile the graph, unless that has been done. Other threads wait for the first one to finish."""
        with self._lock:
            if self._compiled_model is None:
                self._compiled_model = compile_graph(read_graph(), precision)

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
    # It says which rows of outputs are so nearly tied that a GPU leaves them to the CPU, so that the two agree.
    close_calls: Callable[[np.ndarray], np.ndarray] | None = field(default=None, repr=False)
    device: str = CPU  # A name from `device_choice`. Change it with `on`.
    gpu_batch_limit: int | None = None  # A GPU's batches are as large as its memory allows, up to this.
    # OpenVINO's precision, if it isn't this CPU's own. A cluster's workers take that of the machine that sent the work,
    # because the outputs are cached under its key.
    precision: str | None = field(default=None, compare=False)
    _session: _InferenceSession = field(default_factory=_InferenceSession, init=False, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle to one shared object in each process, so that a cluster's worker compiles a network only once."""
        sent = replace(self, precision=self.precision or cpu_precision())
        return _shared_network, tuple(getattr(sent, item.name) for item in fields(sent) if item.init)

    @property
    def runner(self) -> Runner | None:
        """The network as it is loaded on its GPU, or None if it runs on the CPU."""
        return None if self.device == CPU else self._session.load_once(self._load_runner)

    @property
    def cache_key(self) -> str:
        """A key that covers everything that affects the outputs for a photo."""
        if runner := self.runner:
            return cache_key(self.id, self.side, self.detail, runner.arithmetic, bool(self.close_calls))
        return cache_key(self.id, self.side, self.detail, self.precision or cpu_precision())

    @property
    def shard_size(self) -> int:
        """The number of photos in one unit of work for a thread or a cluster's worker."""
        if runner := self.runner:
            return max(_MIN_PHOTOS_FOR_A_PROCESS, runner.batch_size)
        return 8 if self.batch == 1 else 24 * self.batch

    @property
    def min_decoded_side(self) -> int:
        """The smallest side, in pixels, that a whole photo may be decoded at for this network."""
        return round(self.detail * self.side)

    def on(self, device: str) -> "Network":
        """Return the network on a chosen device. Each call for one device gives the same object, which loads once."""
        if device == self.device:
            return self
        return self._session.on_other_devices.setdefault(device, replace(self, device=device))

    def decode(self, function: Callable[..., Decoded], photos: Sequence[Any], *arguments: Any) -> Decoded:
        """Return `function(photos, *arguments)`, which decodes a shard for this network, and must be picklable.

        For a GPU on this machine, the function runs in another process. A GPU needs many cores to keep it busy, and
        in threads they would contend for the interpreter's lock, with each other and with the calls to the GPU.
        """
        is_local_gpu = self.runner and not self.device.startswith(CLUSTER_PREFIX)
        if is_local_gpu and len(photos) >= _MIN_PHOTOS_FOR_A_PROCESS:
            return call_in_process(function, photos, *arguments)
        return function(photos, *arguments)

    def stream(self, crops: Sequence[tuple[ImageInput, Box]]) -> Iterator[tuple[np.ndarray, list[str | None]]]:
        """Run the crops in parallel shards, and yield the result of `run_shard` for each shard, in order."""
        return map_on_workers(self.run_shard, chunked(crops, self.shard_size))

    def run_shard(self, crops: Sequence[tuple[ImageInput, Box]]) -> tuple[np.ndarray, list[str | None]]:
        """Decode and run (image, box) pairs. Return their outputs, and each one's decoding error or None."""
        frames, errors = self.decode(crop_batch, crops, self.side, self.detail)
        return self.run(frames), errors

    def run(self, frames: np.ndarray) -> np.ndarray:
        """Return the [frame, output] outputs for any number of uint8 frames.

        Every batch is padded to one size, so that a photo's outputs never depend on the other photos in its batch.
        """
        if self.device != CPU:
            return self._run_on_device(frames)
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
        if self.device != CPU:
            if not self.runner:
                self.on(CPU).compile()
            return
        try:
            self._session.compile_once(self.graph, self.precision)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]  # The lines before it name OpenVINO's source files.
            raise ModelError(f"OpenVINO read {self.file}, but can't run it on this machine: {cause}") from error

    def _run_on_device(self, frames: np.ndarray) -> np.ndarray:
        if (runner := self.runner) is None:
            return self.on(CPU).run(frames)
        outputs = runner.run(frames)
        if self.close_calls and (is_close := self.close_calls(outputs)).any():
            outputs = np.array(outputs)  # What comes from a cluster is read-only.
            outputs[is_close] = self.on(CPU).run(frames[is_close])
        return outputs

    def _load_runner(self) -> Runner | None:
        """Load the network on its device. If it doesn't give the CPU's answers there, warn and return None.

        A backbone or a user's own network may hold any operator, so the device's check can't vouch for it.
        """
        if self.device.startswith(CLUSTER_PREFIX):
            from curbside.models.cluster_runner import ClusterRunner

            return ClusterRunner.load(self)
        from curbside.models.torch_runner import TorchRunner

        frames = sample_frames(self.side, 2)
        expected = self.on(CPU).run(frames)
        try:
            runner = TorchRunner(self.file, self.side, self.device, self.gpu_batch_limit)
            if relative_error(runner.run(frames), expected) <= _MAX_RUNTIME_DIFFERENCE:
                return runner
            cause = "its answers differ from the CPU's"
        except Exception as error:  # An operator, one of its attributes or a kernel may be missing, or memory.
            cause = first_line(error)
        logging.getLogger("curbside").warning(f"{self.file} can't run on {self.device} ({cause}), so it uses the CPU.")
        return None


def sample_frames(side: int, count: int) -> np.ndarray:
    """Return distinct uint8 frames of coloured rings and edges. Integer arithmetic makes them the same everywhere."""
    frame, y, x, channel = np.ogrid[:count, :side, :side, :3]
    y, x = 256 * y // side, 256 * x // side
    rings = ((x - 61 * frame % 256) ** 2 + (y - 97 * frame % 256) ** 2) // (48 + 32 * channel)
    brightness = 64 + (83 * frame + 59 * channel * (frame + 1)) % 192
    return np.asarray((rings + 128 * (x > y + 40 * frame - 60)) % 256 * brightness // 256, np.uint8)


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Return the length of the difference between two arrays of one shape, as a share of the second's length."""
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) + 1e-12))


def compile_graph(graph: Any, precision: str | None = None) -> Any:
    """Compile an OpenVINO model for the CPU, with one inference stream for each core, and run it once."""
    options = {"NUM_STREAMS": usable_cpus(), "INFERENCE_NUM_THREADS": usable_cpus(), "ENABLE_CPU_PINNING": False}
    hint = {"INFERENCE_PRECISION_HINT": precision or cpu_precision()}
    model = openvino_core().compile_model(graph, "CPU", options | hint)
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
def cpu_precision() -> str:
    """Return `bf16` where that is OpenVINO's default for this CPU, and otherwise `f32`.

    On ARM the default is float16, whose range is too small for a transformer's activations.
    """
    default = openvino_core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    return "bf16" if default == "bf16" else "f32"


@cache
def _shared_network(*values: Any) -> Network:
    return Network(*values)
