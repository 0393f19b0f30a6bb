"""The `robustness` command."""

import json
from dataclasses import asdict, replace

from curbside.datasets.dataset import Dataset
from curbside.errors import SettingsError
from curbside.evaluation.exclusions import count_unscored_photos
from curbside.evaluation.robustness import Robustness, sample_test_photos, score_under_corruption
from curbside.images.corruptions import CORRUPTIONS, TRAINING_CORRUPTIONS
from curbside.models.model import Model
from curbside.pipelines.saved_datasets import load_test_set
from curbside.pipelines.store import PathLike, Store
from curbside.progress import Progress
from curbside.report.bias_page import HELD_OUT_CORRUPTIONS
from curbside.report.robustness_page import render_robustness_page, robustness_findings, robustness_summary
from curbside.results import Corrupted
from curbside.settings import Settings
from curbside.sources.read import SourceLike


def robustness(
    store: Store, model_name: PathLike, source: "SourceLike | None", sample: int | None, settings: Settings
) -> Corrupted:
    """Score a saved model under every corruption, and write the report and `robustness.json`."""
    saved = store.open_model(model_name)
    dataset = load_test_set(store, saved, source, settings)
    scores = measure_robustness(saved.model, dataset, sample, settings.seed, store.progress)
    findings = list(robustness_findings(scores))
    figures = {
        "clean": scores.clean.value,
        "corruptions": scores.accuracy,
        "n": scores.clean.n,
        "measure": scores.measure,
        "left_out": scores.left_out,
        "clean_interval": [scores.clean.low, scores.clean.high],
        "mean_error": {
            "all": scores.mean_error(CORRUPTIONS),
            "trained_on_if_robust": scores.mean_error(TRAINING_CORRUPTIONS),
            "never_trained_on": scores.mean_error(HELD_OUT_CORRUPTIONS),
        },
        "confidence": {corruption: means.tolist() for corruption, means in scores.confidence.items()},
        "findings": [asdict(finding) for finding in findings],
    }
    page = render_robustness_page(saved.name, scores, saved.model.display_names)
    files = {"report.html": page, "robustness.json": json.dumps(figures, indent=2)}
    summary = " ".join(robustness_summary(saved.name, scores))
    return Corrupted(
        scores.clean, scores.accuracy, summary, findings, store.write_report(f"{saved.name}-robustness", files)
    )


def measure_robustness(model: Model, dataset: Dataset, sample: int | None, seed: int, progress: Progress) -> Robustness:
    """Score a model under every corruption on a random sample of the dataset's test photos."""
    if sample is not None and sample < 1:
        raise SettingsError("--sample is at least 1.")
    photos = sample_test_photos(dataset, model, sample, seed)
    scores = score_under_corruption(model, photos, dataset.targets(photos), seed, progress)
    return replace(scores, left_out=count_unscored_photos(dataset))
