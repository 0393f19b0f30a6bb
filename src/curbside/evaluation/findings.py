"""Turns a dataset and its scores into findings: short statements of what a careful reader should notice.

Each `*_findings` function yields the findings on one subject. `RunEvaluation.findings` collects them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from curbside.datasets import groups, split
from curbside.datasets.build import UNLEARNED_CLASS
from curbside.datasets.dataset import Dataset
from curbside.datasets.model_labels import IS_TRAINING_ONLY, TEACHER_GIVEN, is_model_labelled
from curbside.evaluation.exclusions import count_removed_by_triage
from curbside.evaluation.scoring import Evaluation
from curbside.evaluation.unseen_photos import LEARNED
from curbside.formatting import abbreviate_list, pluralise
from curbside.metrics import Measure, Scores, proportion_score
from curbside.models.model import Model
from curbside.models.training_record import CurvePoint
from curbside.out_of_core.positions import select_rows
from curbside.out_of_core.queries import collect_column, count_distinct, count_rows, count_values
from curbside.settings import Settings
from curbside.sources.objects import has_objects, is_object, sample_key, sample_noun
from curbside.sources.photo_table import BOX_COLUMNS, IS_USED

_MAX_INTERVAL_WIDTH = 0.1
_WEAK_CLASS_MARGIN = 0.05
_MIN_REPEATED_MISTAKES = 3
_OVERFITTING_GAP = 0.1
_MIN_FITTED_ACCURACY = 0.7  # A model under this on its training set hasn't fitted it, whatever the gap.


@dataclass(frozen=True)
class Finding:
    """A statement about a dataset or a model. A serious finding needs the user's attention; the others only inform."""

    title: str
    text: str
    serious: bool = True

    def __str__(self) -> str:
        return f"{self.title}. {self.text}"


def find_conflicting_duplicates(dataset: Dataset, settings: Settings) -> pl.DataFrame:
    """Return the photos whose duplicates have another label, sorted so that each set of duplicates is together.

    A mirror image that has the mirrored label, as the mirror map gives it, is not a conflict. Objects conflict only if
    their boxes agree too, and the `duplicate_id` that is returned for them identifies the box.
    """
    candidates = select_rows(dataset.files, collect_column(dataset.files, "duplicate_id").is_duplicated()).filter(
        pl.col("duplicate_id").is_not_null(),
        pl.col("label").is_in(dataset.classes),
        pl.col("reason").ne_missing(groups.PLACEHOLDER),
    )
    photos = candidates.select(
        "path", "content", "label", "duplicate_id", *BOX_COLUMNS, pl.col("^is_object$")
    ).collect()
    same_sample = sample_key(photos)
    if has_objects(photos):
        # Rounding lets the boxes of a resized copy agree. Within one file, only boxes that are equal are one object.
        same_object = pl.struct("duplicate_id", pl.when(is_object(photos)).then(pl.col(BOX_COLUMNS)).round(2))
        is_repeated = (pl.col("path").n_unique().over("duplicate_id") > 1) | pl.struct(same_sample).is_duplicated()
        photos = photos.with_columns(duplicate_id=same_object.rank("dense").cast(pl.Int64)).filter(is_repeated)
    # The mirror map explains a duplicate's label even if training doesn't mirror, so mirroring is turned on to read it.
    mirror_map = replace(settings, mirroring=0.5).mirror_map(dataset.classes)
    pair_ids = [min(index, mirrored) if mirrored >= 0 else index for index, mirrored in enumerate(mirror_map)]
    pair_id = pl.col("label").replace_strict(dataset.classes, pair_ids, return_dtype=pl.Int64)
    conflicts = (pair_id.n_unique().over("duplicate_id") > 1) | (pl.col("label").n_unique().over(same_sample) > 1)
    return photos.join(photos.filter(conflicts), on="duplicate_id", how="semi").sort("duplicate_id", "path")


def data_findings(dataset: Dataset, settings: Settings) -> Iterator[Finding]:
    """Yield the findings that need no model: unreadable files, leaks, duplicates, bad boxes and doubtful groups."""
    files, photos = dataset.files, dataset.photos()
    photo_count, noun = count_distinct(photos, "path"), sample_noun(photos)
    reported = [split.DUPLICATE_OF_HELD_OUT, split.GROUPED_WITH_HELD_OUT, LEARNED, groups.PLACEHOLDER]
    by_reason = files.filter(~IS_USED, pl.col("reason").is_in(reported)).group_by("reason")
    excluded = dict(by_reason.agg(pl.col("path").hash().n_unique()).collect().iter_rows())
    if failed := count_distinct(files.filter(status="failed"), "path"):
        text = f"{pluralise(failed, 'file')} could not be read. The report lists each one with the cause."
        yield Finding("Some files are unreadable", text)
    duplicates, grouped = excluded.get(split.DUPLICATE_OF_HELD_OUT, 0), excluded.get(split.GROUPED_WITH_HELD_OUT, 0)
    if duplicates or grouped:
        yield Finding(
            "A leak was removed",
            f"To keep the score fair, training excludes {pluralise(duplicates, 'exact or altered duplicate')} of "
            f"held-out photos, and {pluralise(grouped, 'photo')} from the group of a held-out photo or its duplicate.",
            serious=False,
        )
    if learned := excluded.get(LEARNED):
        text = f"It learned from {pluralise(learned, 'photo')} given here. Such photos and their groups aren't scored."
        yield Finding("The model has seen some of these photos", text, serious=False)
    if leaking := count_rows(photos.group_by("split_unit").agg(pl.col("split").n_unique()).filter(pl.col("split") > 1)):
        yield Finding(
            "Your split leaks",
            f"The photos of {pluralise(leaking, 'group')} are in more than one split, so the scores are too high. "
            "Give the photos without their split, and Curbside will keep each group together.",
        )
    if placeholders := excluded.get(groups.PLACEHOLDER):
        text = f"The dataset excludes {pluralise(placeholders, 'photo')} whose image recurs in unrelated places."
        yield Finding("Placeholders were excluded", text, serious=False)
    if len(conflicts := find_conflicting_duplicates(dataset, settings)):
        example = (
            conflicts.filter(duplicate_id=conflicts["duplicate_id"][0]).unique("label", maintain_order=True).head(2)
        )
        pair = " and ".join(f"{path} ({label})" for path, label in example.select("path", "label").iter_rows())
        yield Finding(
            "Some duplicates have conflicting labels",
            f"The dataset has {pluralise(conflicts['duplicate_id'].n_unique(), 'image')} with more than one label. "
            f"For example, {pair} are duplicates.",
        )
    if repeats := photo_count - count_distinct(photos, "duplicate_id"):
        yield Finding(
            "Some photos are duplicates",
            f"The dataset has {pluralise(repeats, 'duplicate')}, counting exact, re-saved, resized and mirrored copies "
            "and consecutive frames. Each duplicate is kept in the same split as its original.",
            serious=False,
        )
    if bad_boxes := count_rows(files.filter("bad_box")):
        text = f"Curbside ignored {pluralise(bad_boxes, 'box')} for being incomplete, empty or outside the photo."
        yield Finding("Some boxes are unusable", text, serious=False)
    if unlearned := count_values(files.filter(reason=UNLEARNED_CLASS), "label"):
        yield Finding(
            "Some classes can't be learned",
            f"These classes have no training photo: {abbreviate_list(sorted(unlearned))}. "
            f"The score excludes their {pluralise(sum(unlearned.values()), f'held-out {noun}')}.",
        )
    is_grouped_by_appearance = dataset.grouping.startswith("near-identical")
    if is_grouped_by_appearance and count_distinct(photos, "group") < 0.75 * photo_count:
        yield Finding(
            "The groups are a guess",
            "Many photos look like video frames, and nothing but their appearance says which belong together. Frames "
            "of one recording may be in two splits, which would raise the score. Name the recording with --group.",
        )


def triage_findings(dataset: Dataset) -> Iterator[Finding]:
    """Yield a finding that counts the photos that triage kept out of training, if there are any."""
    if removed := count_removed_by_triage(dataset):
        by_class = abbreviate_list([f"{label} ({count:,})" for label, count in removed.items()])
        text = f"It kept {pluralise(sum(removed.values()), 'photo')} out of training, from these classes: {by_class}."
        yield Finding("Triage removed unusable photos", text, serious=False)


def model_label_findings(dataset: Dataset, measure: Measure) -> Iterator[Finding]:
    """Yield the findings on photos that a model labelled, whether they were scored or trained on."""
    if measure == "agreement":
        yield Finding(
            "There are no trusted labels to score on",
            "The scored photos are model-labelled, so the scores only measure agreement with that model. To learn "
            f"how often it is right, label photos from at least {split.MIN_GROUPS_PER_CLASS} groups of each class. "
            "Corrections to triage can't be used for this, because they are only the photos that it got wrong. If you "
            "have checked every row of a table that Curbside wrote, give it a column label_source that says person.",
        )
    train = dataset.photos("train")
    model_labelled = train.filter(is_model_labelled(train), IS_TRAINING_ONLY | (measure == "accuracy"))
    # In a dataset that an earlier release stored, model labels have no teacher.
    as_stored = count_rows(model_labelled.filter(pl.col("teacher").fill_null(TEACHER_GIVEN) == TEACHER_GIVEN))
    noun = f"model-labelled {sample_noun(train)}"
    if as_stored:
        yield Finding(
            "Model labels were kept as stored",
            f"Training uses {pluralise(as_stored, noun)}. None of those is scored. If the model that "
            "labelled them learned from test photos, as the model behind `apply` does, the score is too high.",
        )
    if offered := count_rows(dataset.files.filter(pl.col("teacher") != TEACHER_GIVEN)):
        yield Finding(
            "Training uses model labels",
            f"It uses {pluralise(count_rows(model_labelled) - as_stored, noun)}, of {offered:,} offered. "
            "Their labels come from a teacher model that saw only the training split. None of those is scored.",
            serious=False,
        )


def parent_findings(model: Model, test: Evaluation) -> Iterator[Finding]:
    """For a two-level label such as `brand:model`, yield a finding with the score of the first level alone."""
    if model.parents:
        parents, field = np.array(model.parents), model.label.partition(":")[0].strip()
        score = proportion_score(parents[test.predictions] == parents[test.targets], test.groups)
        text = f"The predicted {field} is right for {score} of {sample_noun(test.photos)}s."
        yield Finding(f"The {field} is also scored alone", text, serious=False)


def score_findings(dataset: Dataset, test: Evaluation) -> Iterator[Finding]:
    """Yield the reasons to doubt the overall score: a leak, no gain on guessing, or a wide interval."""
    scores, accuracy = test.scores, test.scores.accuracy
    has_fold = test.photos["fold"].is_not_null()
    training_units = collect_column(dataset.photos("train"), "split_unit").unique()
    leaked = (test.photos["split_unit"].is_in(training_units.implode()) & ~has_fold).to_numpy()
    if leaked.all():
        yield Finding("The leak affects every test photo", "Each test photo's group also has photos in training.")
    elif leaked.any():
        correct = test.correct[~leaked]
        yield Finding(
            "The model was also scored without the leak",
            f"On the {pluralise(len(correct), f'test {sample_noun(test.photos)}')} whose group is not in training, "
            f"{scores.measure} is {correct.mean():.1%}.",
        )
    majority_share = np.bincount(test.targets).max() / accuracy.n
    if accuracy.low <= majority_share < 1:
        yield Finding(
            "The model is not clearly better than guessing",
            f"Always predicting the commonest class would score {majority_share:.1%}, and the 95% interval of the "
            "model's score reaches that low.",
        )
    if accuracy.high - accuracy.low > _MAX_INTERVAL_WIDTH:
        advice = "Add more groups." if has_fold.any() else "Add photos, or cross-validate with --folds 5."
        yield Finding(
            "The score is imprecise",
            f"With {pluralise(scores.groups, 'group')} to score, {scores.measure} could be anywhere "
            f"from {accuracy.low:.0%} to {accuracy.high:.0%}. {advice}",
        )


def class_findings(scores: Scores, class_names: Sequence[str], noun: str = "photo") -> Iterator[Finding]:
    """Yield the findings on single classes: those with no test photo or low recall, and the worst confusion."""
    recalls = list(zip(class_names, (class_scores.recall for class_scores in scores.per_class), strict=True))
    if unscored := [name for name, recall in recalls if not recall]:
        yield Finding(
            "Some classes are not scored",
            f"No test {noun} shows {abbreviate_list(unscored)}. "
            f"A class with fewer than {split.MIN_GROUPS_PER_CLASS} groups is used only for training.",
        )
    overall = scores.accuracy.value
    weak = sorted(
        (recall.value, name)
        for name, recall in recalls
        if recall and recall.high < overall and recall.value < overall - _WEAK_CLASS_MARGIN
    )
    if weak:
        listed = abbreviate_list([f"{name} ({recall:.0%})" for recall, name in weak], 5)
        yield Finding(
            "Some classes are weak",
            f"The model recognises these classes clearly less often than the rest: {listed}. "
            "More varied photos of them would help most.",
        )
    mistakes = [(count, label, prediction) for label, prediction, count in scores.confusion if label != prediction]
    count, label, prediction = max(mistakes, default=(0, 0, 0))
    if count >= _MIN_REPEATED_MISTAKES:
        text = f"The model predicted {class_names[prediction]} for {count:,} {noun}s of {class_names[label]}."
        yield Finding("Two classes are confused most often", text, serious=False)


def learning_curve_findings(last: CurvePoint, noun: str = "photo") -> Iterator[Finding]:
    """Yield a finding if the last point of the learning curve shows overfitting, or has no validation score."""
    if last.validation_accuracy is None:
        text = "There were too few groups to hold any out, so the model's confidence may be poorly calibrated."
        yield Finding(f"There are no validation {noun}s", text)
    elif last.train_accuracy > max(_MIN_FITTED_ACCURACY, last.validation_accuracy + _OVERFITTING_GAP):
        yield Finding(
            "The model is overfitting",
            f"It gets {last.train_accuracy:.0%} of its training {noun}s right but {last.validation_accuracy:.0%} of "
            f"the validation {noun}s. It needs more groups; more {noun}s of the same groups will help little.",
        )
