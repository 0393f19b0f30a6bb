"""The processes that train one network together under `torchrun`. Alone, every step of it does nothing."""

import atexit
from collections.abc import Iterable

import torch
from torch import Tensor, distributed, nn

from curbside.parallel import process_rank, world_size


class DistributedContext:
    def __init__(self, device: torch.device) -> None:
        self.rank, self.size, self._device = process_rank(), world_size(), device
        if self.size > 1 and not distributed.is_initialized():
            if device.type == "cuda":
                torch.cuda.set_device(device)
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(distributed.destroy_process_group)

    def merge_sources(self, network: nn.Module) -> nn.Module:
        """The network, with its gradients averaged over the team."""
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=True) if self.size > 1 else network

    def follow(self, tensors: Iterable[Tensor]) -> None:
        """Take the first process's values."""
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor, 0)

    def gathered(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        parts = [torch.empty_like(tensor) for _ in range(self.size)]
        distributed.all_gather(parts, tensor.contiguous())
        return torch.cat(parts)
