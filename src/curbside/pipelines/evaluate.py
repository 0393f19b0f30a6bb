"""The `evaluate` command."""

from curbside.evaluation.run_evaluation import RunEvaluation
from curbside.evaluation.scoring import evaluate_test
from curbside.pipelines.publish import publish_report
from curbside.pipelines.saved_datasets import load_test_set
from curbside.pipelines.store import PathLike, Store
from curbside.results import Result
from curbside.settings import Settings
from curbside.sources.read import SourceLike
from curbside.training.background_probe import score_background


def evaluate(store: Store, model_name: PathLike, source: "SourceLike | None", settings: Settings) -> Result:
    """Score a saved model on a source, or on its own test split, and write the report."""
    saved = store.open_model(model_name)
    dataset = load_test_set(store, saved, source, settings)
    test = evaluate_test(saved.model, dataset, store.feature_cache)
    run = RunEvaluation(saved.model, dataset, settings, test, score_background(dataset))
    with store.catalog.writing:
        return publish_report(store, run, store.unused_name(f"{saved.name}-evaluation"), saved.folder)
