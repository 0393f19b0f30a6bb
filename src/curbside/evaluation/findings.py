"""What a careful reader would conclude from a dataset and its scores, in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from curbside.datasets import groups, split
from curbside.datasets.build import UNLEARNED_CLASS
from curbside.datasets.dataset import Dataset
from curbside.datasets.model_labels import IS_TRAINING_ONLY, TEACHER_GIVEN, is_model_labelled
from curbside.evaluation.scoring import LEARNED, Evaluation
from curbside.formatting import abbreviate_list, pluralise
from curbside.listings.training_filter import REMOVED_BY_TRIAGE
from curbside.metrics import proportion_score
from curbside.models.model import Model
from curbside.models.training_record import CurvePoint
from curbside.settings import Settings
from curbside.sources.photo_table import IS_USED


@dataclass(frozen=True)
class Finding:
    title: str
    text: str
    serious: bool = True

    def __str__(self) -> str:
        return f"{self.title}. {self.text}"


def conflicting_copies(dataset: Dataset, settings: Settings) -> pl.DataFrame:
    """Photos whose copies have another label, unless the mirror map explains it."""
    photos = dataset.files.filter(
        pl.col("picture").is_not_null(),
        pl.col("label").is_in(dataset.classes),
        pl.col("reason").ne_missing(groups.PLACEHOLDER),
    )
    partners = [
        min(own, other) if other >= 0 else own
        for own, other in enumerate(replace(settings, mirroring=0.5).mirror_map(dataset.classes))
    ]
    either_way = pl.col("label").replace_strict(dataset.classes, partners, return_dtype=pl.Int64)
    conflict = (either_way.n_unique().over("picture") > 1) | (pl.col("label").n_unique().over("content") > 1)
    return photos.join(photos.filter(conflict), on="picture", how="semi").sort("picture", "path")


def data_findings(dataset: Dataset, settings: Settings) -> Iterator[Finding]:
    files, photos = dataset.files, dataset.photos()
    reasons = dict(files.filter(~IS_USED)["reason"].value_counts().iter_rows())
    if failed := len(files.filter(status="failed")):
        yield Finding(
            "Unreadable files", f"{pluralise(failed, 'file')} could not be read. Each is listed with its cause."
        )
    copies, grouped = reasons.get(split.COPIES_HELD_OUT, 0), reasons.get(split.GROUPED_WITH_HELD_OUT, 0)
    if copies or grouped:
        yield Finding(
            "A leak was removed",
            f"Left out, so that the score is fair: {pluralise(copies, 'plain or altered copy')} of a held-out photo, and "
            f"{pluralise(grouped, 'photo')} in one group with a held-out photo or its copy.",
            False,
        )
    if learned := reasons.get(LEARNED):
        yield Finding(
            "Photos that the model has seen",
            f"It learned from {pluralise(learned, 'photo')} here. They and their groups aren't scored.",
            False,
        )
    if crossing := photos.filter(pl.col("split").n_unique().over("unit") > 1)["unit"].n_unique():
        yield Finding(
            "Your split leaks",
            f"It has {pluralise(crossing, 'group')} on more than one side, so the scores are too high. "
            "Give the photos without their split, and Curbside will keep each group together.",
        )
    if placeholders := reasons.get(groups.PLACEHOLDER):
        yield Finding(
            "Placeholders",
            f"A picture that recurs in unrelated places was left out: {pluralise(placeholders, 'photo')}.",
            False,
        )
    if len(conflicts := conflicting_copies(dataset, settings)):
        example = conflicts.filter(picture=conflicts["picture"][0]).unique("label", maintain_order=True)
        yield Finding(
            "Copies with conflicting labels",
            f"Found {pluralise(conflicts['picture'].n_unique(), 'picture')} with more than one label, such as "
            + " and ".join(f"{path} ({label})" for path, label in example.select("path", "label").head(2).iter_rows())
            + ".",
        )
    if repeats := len(photos) - photos["picture"].n_unique():
        yield Finding(
            "Copies",
            f"Found {pluralise(repeats, 'repeat')} of a picture: "
            "exact, re-saved, resized, mirrored or the next frame. "
            "Each duplicate is kept in the same split as its original.",
            False,
        )
    if bad_boxes := files["bad_box"].sum():
        yield Finding(
            "Unusable boxes",
            f"Ignored {pluralise(int(bad_boxes), 'box')}: incomplete, empty or outside the photo.",
            False,
        )
    if len(unlearned := files.filter(reason=UNLEARNED_CLASS)):
        yield Finding(
            "Classes that can't be learned",
            f"Left out {pluralise(len(unlearned), 'held-out photo')} of classes with no training photo: "
            f"{abbreviate_list(unlearned['label'].unique().sort().to_list())}.",
        )
    looks_alone = dataset.grouping.startswith("near-identical")
    if looks_alone and photos["group"].n_unique() < 0.75 * len(photos):
        yield Finding(
            "Groups are a guess",
            "Many photos look like frames of recordings, and nothing else says which belong together. "
            "Some may be on two sides, which would raise the score. Name the recording with --group.",
        )


def removed_by_triage(dataset: Dataset) -> dict[str, int]:
    """For each class that lost photos, the most first."""
    removed = dataset.files.filter(pl.col("reason").str.starts_with(REMOVED_BY_TRIAGE))["label"].drop_nulls()
    return dict(removed.value_counts().sort("count", "label", descending=[True, False]).iter_rows())


def triage_findings(dataset: Dataset) -> Iterator[Finding]:
    if removed := removed_by_triage(dataset):
        by_class = abbreviate_list([f"{label} {photos:,}" for label, photos in removed.items()])
        yield Finding(
            "Triage",
            f"It kept {pluralise(sum(removed.values()), 'unusable photo')} out of training: {by_class}.",
            False,
        )


def model_label_findings(dataset: Dataset, evaluation: Evaluation) -> Iterator[Finding]:
    if evaluation.scores.measure == "agreement":
        yield Finding(
            "No trusted labels to score on",
            "The scored photos are model-labelled, so the scores only measure agreement with that model. To learn "
            f"how often it is right, label photos from at least {split.MIN_GROUPS_PER_CLASS} groups of each class. "
            "Corrections to triage don't serve, since they are its mistakes. If you have checked every row of a table "
            "that Curbside wrote, give it a column label_source that says person.",
        )
    training = dataset.photos("train")
    # A dataset that an earlier release stored has model labels that no teacher gave.
    training = training.filter(
        is_model_labelled(training), IS_TRAINING_ONLY | (evaluation.scores.measure == "accuracy")
    )
    as_stored = training.filter(pl.col("teacher").fill_null(TEACHER_GIVEN) == TEACHER_GIVEN)
    if len(as_stored):
        yield Finding(
            "Model labels were kept as stored",
            f"Training has {pluralise(len(as_stored), 'model-labelled photo')}. None of those is scored. "
            "If their model learned from test photos, as that of `apply` does, the score is too high.",
        )
    if offered := len(dataset.files.filter(pl.col("teacher") != TEACHER_GIVEN)):
        yield Finding(
            "Model labels",
            f"Training has {pluralise(len(training) - len(as_stored), 'model-labelled photo')}, of {offered:,} offered. "
            "Their labels come from a teacher that saw only the training side. None of those is scored.",
            False,
        )


def parent_findings(model: Model, evaluation: Evaluation) -> Iterator[Finding]:
    if model.parents:
        parents, name = np.array(model.parents), model.label.partition(":")[0].strip()
        right = parents[evaluation.probabilities.argmax(1)] == parents[evaluation.targets]
        accuracy = proportion_score(right, evaluation.photos["unit"].to_numpy())
        yield Finding(f"The {name} alone", f"It is right on {accuracy}.", False)


def score_findings(
    dataset: Dataset, evaluation: Evaluation, names: Sequence[str], curve: Sequence[CurvePoint]
) -> Iterator[Finding]:
    scores = evaluation.scores
    accuracy = scores.accuracy
    trained_on = (
        evaluation.photos["unit"].is_in(dataset.photos("train")["unit"].implode()) & evaluation.photos["fold"].is_null()
    )
    if trained_on.any():
        right = (evaluation.probabilities.argmax(1) == evaluation.targets)[~trained_on.to_numpy()]
        text = (
            f"On the {pluralise(len(right), 'test photo')} whose group is not in training, "
            f"{scores.measure} is {right.mean():.1%}."
            if len(right)
            else "Every test photo has its group in training."
        )
        yield Finding("The score without the leak", text)
    if unscored := [name for name, own in zip(names, scores.per_class, strict=True) if not own.recall]:
        yield Finding(
            "Classes not scored",
            f"No test photo shows {abbreviate_list(unscored)}. A class with under {split.MIN_GROUPS_PER_CLASS} groups stays in training.",
        )
    commonest = max(own.recall.n for own in scores.per_class if own.recall) / accuracy.n
    if accuracy.low <= commonest < 1:
        yield Finding(
            "No clear gain on guessing",
            f"Always answering the commonest class would score {commonest:.1%}, and the interval reaches that low.",
        )
    if accuracy.high - accuracy.low > 0.1:
        yield Finding(
            "The score is rough",
            f"With {pluralise(scores.groups, 'group')} to score, {scores.measure} could be anywhere "
            f"from {accuracy.low:.0%} to {accuracy.high:.0%}. "
            + (
                "Add more groups."
                if evaluation.photos["fold"].is_not_null().any()
                else "Add photos, or cross-validate with --folds 5."
            ),
        )
    recalls = sorted(
        (own.recall.value, name)
        for name, own in zip(names, scores.per_class, strict=True)
        if own.recall and own.recall.high < accuracy.value and own.recall.value < accuracy.value - 0.05
    )
    if recalls:
        yield Finding(
            "Weak classes",
            "Recognised clearly less often than the rest: "
            f"{abbreviate_list([f'{name} ({recall:.0%})' for recall, name in recalls], 5)}. "
            "More varied photos of them would help most.",
        )
    mistakes = [(times, true, guess) for true, guess, times in scores.confusion if true != guess]
    if mistakes and (worst := max(mistakes))[0] >= 3:
        yield Finding(
            "The commonest mistake", f"{names[worst[1]]} was taken for {names[worst[2]]} {worst[0]:,} times.", False
        )
    if curve and (last := curve[-1]).validation_accuracy is None:
        yield Finding("No validation photos", "There were too few groups to set any aside, so confidence may be off.")
    elif curve and last.validation_accuracy is not None and last.train_accuracy - last.validation_accuracy > 0.1:
        yield Finding(
            "Overfitting",
            f"The model gets {last.train_accuracy:.0%} of its training photos right but "
            f"{last.validation_accuracy:.0%} of the validation photos. "
            "It needs more groups; more photos of the same ones will help little.",
        )
