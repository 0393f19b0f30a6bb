"""Replaying a training step as one CUDA graph.

A step of a small network is hundreds of kernels that each take less time to run than to launch from Python.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_CALLS = 3  # These let cuDNN and the optimisers allocate their state, which they can't do during capture.


class GraphedStep:
    """Calls `step` normally a few times, then records its kernels and replays them on each later call.

    `step` must take CUDA tensors of fixed shapes, and must not read any value back to the CPU. The tensor that it
    returns is overwritten by the next call.
    """

    def __init__(self, step: Callable[..., Tensor], device: torch.device) -> None:
        self._step, self._calls = step, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
        self._inputs: list[Tensor] = []
        self._output = torch.empty(0)

    def __call__(self, *inputs: Tensor) -> Tensor:
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            return self._warm_up(inputs)
        if not self._inputs:
            self._inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._output = self._step(*self._inputs)
        for recorded, tensor in zip(self._inputs, inputs, strict=True):
            recorded.copy_(tensor)
        self._graph.replay()
        return self._output

    def _warm_up(self, inputs: tuple[Tensor, ...]) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))
        with torch.cuda.stream(self._stream):
            output = self._step(*inputs)
        self._stream.synchronize()
        return output
