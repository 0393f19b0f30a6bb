"""Scoring each fold with a model that never saw it, and pooling the answers."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from curbside.datasets.split import fold_split
from curbside.evaluation.outcome import RunEvaluation, ensemble_size_curve
from curbside.evaluation.scoring import Evaluation, evaluate_test, score_predictions
from curbside.inference.predictor import Predictor
from curbside.models.model import Locator
from curbside.pipelines.training_side import fit_to_training_side, resplit
from curbside.training.background_probe import score_background
from curbside.training.job import TrainingJob
from curbside.training.train import train_model


def cross_validate(work: TrainingJob, triage: bool) -> Evaluation:
    """Triage's refit and the pseudo-labels are made again for each fold, from its training side."""
    dataset, progress = work.dataset, work.progress
    folds = dataset.files["fold"].drop_nulls().unique().sort()
    scored, answers = [], []
    for number, fold in enumerate(folds, 1):
        progress.note(f"Fold {fold} ({number} of {len(folds)})")
        fold_dataset = resplit(dataset, partial(fold_split, fold=fold, settings=work.settings))
        fold_work, locator = fit_to_training_side(replace(work, dataset=fold_dataset), triage)
        learned = set(fold_work.dataset.photos("train", "validation")["label"])
        fold_dataset = replace(fold_work.dataset, classes=[name for name in dataset.classes if name in learned])
        model, _ = train_model(replace(work, dataset=fold_dataset).with_balancing_plan(), locator)
        answer = Predictor(model, work.feature_cache).predict(fold_dataset.photos("test"))
        scored.append(photos := answer.photos)
        # A class that only this fold has gets no probability, and so counts as wrong, as it would in use.
        answers.append(np.zeros((len(photos), len(dataset.classes)), np.float32))
        answers[-1][:, np.isin(dataset.classes, fold_dataset.classes)] = answer.probabilities
    return score_predictions(pl.concat(scored, how="diagonal_relaxed"), np.concatenate(answers), dataset)


def train_and_score(work: TrainingJob, locator: Locator | None) -> RunEvaluation:
    folds = cross_validate(work, locator is not None) if work.settings.folds else None
    model, trained = train_model(work := work.with_balancing_plan(), locator)
    folds_alone = folds if work.dataset.photos("test").is_empty() else None
    test = folds_alone or evaluate_test(model, work.dataset, work.feature_cache)
    by_members = ensemble_size_curve(model, test, work.feature_cache)
    return RunEvaluation(
        model, work.dataset, work.settings, test, score_background(work.dataset), folds, trained, by_members
    )
