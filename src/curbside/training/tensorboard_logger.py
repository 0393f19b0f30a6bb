"""Writes TensorBoard logs during training."""

from pathlib import Path

from torch import nn

from curbside.errors import SettingsError
from curbside.models.training_record import CurvePoint


class TensorBoardLogger:
    """A callback for `Trainer.fit` that logs the curves, each layer's weights and the first layer's filters."""

    def __init__(self, folder: Path, network: nn.Module) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise SettingsError('--tensorboard needs an extra: pip install ".[tensorboard]"') from error
        self._open_writer, self._network = lambda: SummaryWriter(str(folder)), network

    def __call__(self, point: CurvePoint) -> None:
        with self._open_writer() as writer:
            for name, value in vars(point).items():
                if name != "step" and value is not None:
                    writer.add_scalar("/".join(reversed(name.split("_"))), value, point.step)
            for name, weights in self._network.named_parameters():
                if weights.requires_grad:
                    writer.add_histogram(name, weights.detach().float(), point.step)
                if weights.ndim == 4 and weights.shape[1] == 3:
                    filters = weights.detach()[:64]
                    scaled = 0.5 + filters / (2 * filters.abs().amax((1, 2, 3), keepdim=True) + 1e-9)
                    writer.add_images(f"filters/{name}", nn.functional.pad(scaled, (1, 1, 1, 1), value=1), point.step)
