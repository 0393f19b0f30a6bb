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

    def average_gradients(self, network: nn.Module) -> None:
        """Replace each gradient with its mean over the processes.

        DDP would do this during the backward pass. But then a process that ran out of memory in that pass couldn't
        repeat it in smaller batches, because the others would already be waiting for its first gradients.
        """
        if self.world_size == 1:
            return
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        gradients = [torch.zeros_like(item) if item.grad is None else item.grad for item in parameters]
        is_used = gradients[0].new_tensor([parameter.grad is not None for parameter in parameters])
        summed = torch.cat([*(gradient.flatten() for gradient in gradients), is_used])
        distributed.all_reduce(summed)
        *means, is_used = (summed / self.world_size).split([*map(Tensor.numel, gradients), len(parameters)])
        for parameter, gradient, mean, used in zip(parameters, gradients, means, is_used.tolist(), strict=True):
            parameter.grad = gradient.copy_(mean.view(gradient.shape)) if used else None

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the tensors with their values in the first process."""
        if self.world_size > 1:
            for tensor in tensors:
                distributed.broadcast(tensor.detach(), 0)

    def all_gather(self, tensor: Tensor) -> Tensor:
        """Return every process's tensor, concatenated along the first axis."""
        if self.world_size == 1:
            return tensor
        tensors = [torch.empty_like(tensor) for _ in range(self.world_size)]
        distributed.all_gather(tensors, tensor.contiguous())
        return torch.cat(tensors)
