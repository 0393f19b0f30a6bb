"""The Muon optimiser (Jordan et al., 2024) for convolution filters: Nesterov momentum with orthogonalised updates."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9


class Muon(torch.optim.Optimizer):
    """Optimises convolution weights that are each followed by a batch norm, computing updates in `precision`.

    The batch norm makes the norm of the weights irrelevant, so that is held fixed and `lr` acts as an angle.
    """

    def __init__(self, filters: Iterable[Tensor], lr: float, precision: torch.dtype) -> None:
        super().__init__(filters, {"lr": lr})
        self._precision = precision

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for filters in group["params"]:
            if not self.state[filters]:
                self.state[filters]["momentum"] = torch.zeros_like(filters)
            momentum = self.state[filters]["momentum"].lerp_(filters.grad, 1 - _MOMENTUM)
            # The permutation matches the channels-last memory layout, so flattening needs no copy.
            nesterov = filters.grad.lerp_(momentum, _MOMENTUM).permute(0, 2, 3, 1)
            update = _orthogonalise(nesterov.flatten(1).to(self._precision))
            filters.mul_(min(update.shape) ** 0.5 / filters.norm())
            filters.sub_(update.view(nesterov.shape).permute(0, 3, 1, 2), alpha=group["lr"])


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value toward 1 with three Newton-Schulz steps, using the paper's coefficients."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
