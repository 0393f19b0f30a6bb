"""Scoring each fold with a model that never saw it, and pooling the answers."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from curbside.datasets.split import fold_split
from curbside.evaluation.scoring import Evaluation, answered, evaluation_of
from curbside.evaluation.training_side import fit_to_training_side, split_again
from curbside.training.result import Work
from curbside.training.train import train_model


def cross_validate(work: Work, triage: bool) -> Evaluation:
    """Triage's refit and the pseudo-labels are made again for each fold, from its training side."""
    dataset, cache, progress = work.dataset, work.cache, work.progress
    folds = dataset.files["fold"].drop_nulls().unique().sort()
    scored, answers = [], []
    for number, fold in enumerate(folds, 1):
        progress.note(f"Fold {fold} ({number} of {len(folds)})")
        fold_dataset = split_again(dataset, partial(fold_split, fold=fold, settings=work.settings))
        fold_work, locator = fit_to_training_side(replace(work, dataset=fold_dataset), triage)
        learned = set(fold_work.dataset.photos("train", "validation")["label"])
        fold_dataset = replace(fold_work.dataset, classes=[name for name in dataset.classes if name in learned])
        model, _ = train_model(replace(work, dataset=fold_dataset).planned(), locator)
        photos, answer = answered(model, fold_dataset.photos("test"), cache, progress)
        scored.append(photos)
        # A class that only this fold has gets no probability, and so counts as wrong, as it would in use.
        answers.append(np.zeros((len(photos), len(dataset.classes)), np.float32))
        answers[-1][:, np.isin(dataset.classes, fold_dataset.classes)] = answer.probabilities
    return evaluation_of(pl.concat(scored, how="diagonal_relaxed"), np.concatenate(answers), dataset)
