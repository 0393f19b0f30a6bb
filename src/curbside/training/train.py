"""From a dataset to a model, by whichever method suits the photos."""

from dataclasses import asdict
from pathlib import Path

from curbside.datasets.dataset import Dataset
from curbside.images.likeness import marks
from curbside.images.signature import stack
from curbside.models.model import Model
from curbside.progress import Progress
from curbside.settings import Settings
from curbside.training.recipe import choose_method
from curbside.training.result import Trained


def train_model(dataset: Dataset, settings: Settings, cache: Path, progress: Progress) -> tuple[Model, Trained]:
    photos = dataset.photos("train", "validation")
    method = choose_method(photos, len(photos), settings)
    # Imported here, because the compact method loads torch and a head on cached features needn't.
    if method == "compact":
        from curbside.training.scratch import train_compact as train
    else:
        from curbside.training.probe import train_probe as train
    trained = train(dataset, settings, cache, progress)
    # Validation photos count as learned too: they chose the temperature.
    known = marks(stack(photos.unique("content").sort("content")["signature"].to_list()))
    backbone = Path(settings.backbone).name if Path(settings.backbone).expanduser().is_dir() else settings.backbone
    model = Model(
        classes=dataset.classes,
        display_names=settings.display_names(dataset.classes),
        label=dataset.label,
        network=trained.network,
        head=trained.head,
        temperature=trained.temperature,
        about={
            "dataset": dataset.id,
            "method": method,
            "description": trained.description,
            "settings": asdict(settings) | {"photos": None, "backbone": backbone},
        },
        learned=known,
        weights=trained.weights,
    )
    return model, trained
