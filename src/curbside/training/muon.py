"""Muon (Jordan et al., 2024) for convolutions: momentum whose every direction is given the same weight."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9


class Muon(torch.optim.Optimizer):
    """Batch norm makes a filter bank's size meaningless, so it is held fixed and `lr` is an angle."""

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
            ahead = filters.grad.lerp_(momentum, _MOMENTUM).permute(0, 2, 3, 1)  # as it lies in memory
            update = _orthogonal(ahead.flatten(1).to(self._precision))
            filters.mul_(min(update.shape) ** 0.5 / filters.norm())
            filters.sub_(update.view(ahead.shape).permute(0, 3, 1, 2), alpha=group["lr"])


def _orthogonal(matrix: Tensor) -> Tensor:
    """Push every singular value toward 1 with three Newton-Schulz steps, using the paper's coefficients."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
