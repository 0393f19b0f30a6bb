"""The `ensemble` command."""

from collections.abc import Sequence
from dataclasses import replace

from curbside.errors import DatasetError, ModelError, SettingsError
from curbside.evaluation.run_evaluation import RunEvaluation, ensemble_size_curve
from curbside.evaluation.scoring import evaluate_test
from curbside.inference.predictor import Predictor
from curbside.out_of_core.queries import has_rows
from curbside.pipelines.prepare import reopen_dataset
from curbside.pipelines.publish import publish
from curbside.pipelines.saved_datasets import load_dataset
from curbside.pipelines.store import PathLike, Store
from curbside.results import Result
from curbside.training.background_probe import score_background
from curbside.training.ensembles import ensemble_models, with_ood_thresholds, with_test_time_augmentation


def ensemble(
    store: Store, names: Sequence[PathLike], combine: str, tta: bool, name: str | None, overwrite: bool, device: str
) -> Result:
    """Combine saved models of one dataset, optionally add test-time augmentation, and score and save the result."""
    store.check_model_name(name, overwrite)
    if len(names) < 2 and not (names and tta):
        raise SettingsError("Give two models or more, or one with --tta.")
    first, *others = members = [store.open_model(member) for member in names]
    job = reopen_dataset(store, first, {"combine": combine, "device": device}).job
    dataset = job.dataset
    for other in others:
        if not load_dataset(store, other).has_same_split_as(dataset):
            raise ModelError(
                f"An ensemble's models must share one dataset, but {first.name} and {other.name} have different "
                "photos, labels or splits. `compare --sweep` makes models that share one."
            )
    model = ensemble_models([member.model for member in members], job.settings.combine)
    if not has_rows(dataset.photos("test")):
        raise DatasetError(f"{first.folder} was cross-validated, and has no test split. Use `run --members` instead.")
    refitted = any(member.model.about["refitted"] for member in members)
    if tta:
        model = replace(
            model, members=with_test_time_augmentation(model.members, job.settings.mirror_map(model.classes))
        )
    # A model that was refitted on its validation photos keeps the predictions that it made for them before the refit.
    if tta and model.held_out and not refitted:
        model = with_ood_thresholds(model, Predictor(model, store.feature_cache).predict(dataset.validation()).output)
    description = f"The {job.settings.combine} of {', '.join(member.name for member in members)}"
    about = {
        "description": description + (", with test-time augmentation." if tta else "."),
        "seconds": sum(member.model.about["seconds"] for member in members),
        "refitted": refitted,
    }
    model = replace(model, about={**model.about, **about})
    test = evaluate_test(model, dataset, store.feature_cache)
    by_members = ensemble_size_curve(model, dataset, test, store.feature_cache)
    run = RunEvaluation(model, dataset, job.settings, test, score_background(dataset), ensemble_curve=by_members)
    return publish(store, run, "ensemble", name, overwrite)
