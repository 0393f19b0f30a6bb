"""The `run`, `train` and `demo` commands."""

from collections.abc import Sequence

from curbside.pipelines.fit import train_and_score
from curbside.pipelines.prepare import prepare_dataset
from curbside.pipelines.publish import publish
from curbside.pipelines.store import Store
from curbside.results import Result
from curbside.settings import Settings
from curbside.sources.read import SourceLike
from curbside.storage import atomic_write


def run(
    store: Store,
    sources: Sequence[SourceLike],
    test: "SourceLike | None",
    pseudo: "SourceLike | None",
    settings: Settings,
    name: str | None,
    overwrite: bool,
) -> Result:
    """Prepare a dataset from the sources, or from all added ones if there are none. Train, score and save a model."""
    store.check_model_name(name, overwrite)
    prepared = prepare_dataset(store, sources, test, pseudo, settings, download_backbone=True)
    return publish(store, train_and_score(prepared), prepared.name, name, overwrite)


def demo(store: Store, device: str) -> Result:
    """Draw a small set of road signs in the workspace, and run on it."""
    from curbside.images.drawn_signs import draw_signs

    folder = store.root / "drawn-signs"
    store.progress.note(f"The demo's road signs are drawn, not photographed. They are in {folder}")
    if not folder.is_dir():
        with atomic_write(folder) as draft:
            draw_signs(draft)
    settings = Settings.load("signs", effort="quick", epochs=30, device=device)
    return run(store, [folder], None, None, settings, store.unused_name("drawn-signs"), overwrite=False)
