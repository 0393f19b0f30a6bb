"""Helpers for data-parallel training under `torchrun`. In a single process they are no-ops."""

import atexit
from collections.abc import Iterable

import torch
from torch import Tensor, distributed, nn

from curbside.parallel import process_rank, world_size


class DistributedContext:
    """This process's place among those that train one network. Creating the first one joins the process group."""

    def __init__(self, device: torch.device) -> None:
        self.rank, self.world_size = process_rank(), world_size()
        if self.world_size > 1 and not distributed.is_initialized():
            if device.type == "cuda":
                torch.cuda.set_device(device)
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(distributed.destroy_process_group)

    def wrap(self, network: nn.Module) -> nn.Module:
        """Return the network wrapped so that its gradients are averaged over all processes."""
        if self.world_size == 1:
            return network
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the tensors with their values in the first process."""
        if self.world_size > 1:
            for tensor in tensors:
                distributed.broadcast(tensor, 0)

    def all_gather(self, tensor: Tensor) -> Tensor:
        """Return every process's tensor, concatenated along the first axis."""
        if self.world_size == 1:
            return tensor
        tensors = [torch.empty_like(tensor) for _ in range(self.world_size)]
        distributed.all_gather(tensors, tensor.contiguous())
        return torch.cat(tensors)
