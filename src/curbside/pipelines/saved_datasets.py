"""Finding the dataset that a saved model was trained on, and the photos that the model can be scored on."""

from dataclasses import replace
from functools import partial

from curbside.datasets.dataset import CHANGED, Dataset
from curbside.errors import DatasetError
from curbside.evaluation.unseen_photos import build_test_dataset
from curbside.out_of_core.queries import has_rows
from curbside.pipelines.store import SavedModel, Store
from curbside.settings import Settings
from curbside.sources.combine import apply_renames, check_renamed_fields
from curbside.sources.read import SourceLike


def load_dataset(store: Store, saved: SavedModel) -> Dataset:
    """Load a model's dataset as it was stored, from the workspace that holds the model or from this one."""
    for workspace in (saved.folder.parent.parent, store.root):
        if dataset := Dataset.load(workspace, saved.model.about["dataset"]):
            return dataset
    raise DatasetError(
        f"{saved.folder} isn't in the workspace that trained it, which has its photos and split. Give that with -w."
    )


def rescan_dataset(store: Store, dataset: Dataset, *splits: str) -> Dataset:
    """Scan the photos of these splits again, following any that have moved. Those that have changed are excluded."""
    rescanned = dataset.rescan(partial(store.scan, quiet=True), *splits)
    if not has_rows(rescanned.files.filter(reason=CHANGED)):
        return rescanned
    return replace(dataset, files=store.relocate_moved_files(dataset.files)).rescan(store.scan, *splits)


def load_test_set(store: Store, saved: SavedModel, source: "SourceLike | None", settings: Settings) -> Dataset:
    """Return a dataset whose test split is a source's unseen, labelled photos, or with no source the model's own."""
    if source is not None:
        listed = store.read(source, replace(settings, label=settings.label or saved.model.label))
        # The source may spell its fields and values as any of the model's training sources did.
        trained_with = saved.model.about["settings"]
        renames = {
            name: trained_with.get(name, {}) | getattr(settings, name) for name in ("rename_field", "rename_value")
        }
        check_renamed_fields([listed], settings)
        listed = apply_renames(listed, replace(settings, **renames))
        return build_test_dataset(
            saved.model, store.scan(listed.files), list(listed.notes), settings, store.feature_cache
        )
    stored = load_dataset(store, saved)
    if not has_rows(stored.photos("test")):
        raise DatasetError(
            f"{saved.folder} was cross-validated, and has no test split. Give labelled photos to score it on."
        )
    dataset = rescan_dataset(store, stored, "test")
    if not has_rows(dataset.photos("test")):
        example = stored.photos("test").select("path").head(1).collect().item()
        raise DatasetError(
            f"The test photos of {saved.folder} have moved or changed, such as {example}. `add` their new place."
        )
    return dataset
