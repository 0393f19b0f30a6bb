"""Builds the sections of a run's report. `run_page.SECTIONS` gives their order.

Each public function takes the `RunEvaluation` and returns a `Section`, or None if the section doesn't apply.
"""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from curbside.evaluation.confidence import coverage_curve, reliability_curve
from curbside.evaluation.exclusions import count_removed_by_triage
from curbside.evaluation.findings import find_conflicting_duplicates
from curbside.evaluation.run_evaluation import RunEvaluation
from curbside.metrics import top_k_classes
from curbside.out_of_core.batches import iter_batches
from curbside.out_of_core.queries import count_distinct, count_rows, count_values
from curbside.report import plots
from curbside.report.balancing_sections import added_samples_section, cell_sizes_section
from curbside.report.components import Section, findings_section, thumbnail_urls
from curbside.report.templating import render_template
from curbside.sources.objects import has_objects, is_object
from curbside.sources.photo_table import IS_USED
from curbside.storage import relative_to

_MAX_FILES_LISTED, _MAX_CONFUSIONS_LISTED = 200, 10
_SPREADSHEET_ROWS = 2**20
_CARDS, _CARDS_PER_CONFUSION, _CLASSES_PER_CARD = 12, 2, 5
_CARD_LEGEND = "Each bar is the model's confidence in a class: green for the labelled class, and red for any other."


def findings(run: RunEvaluation) -> Section:
    """List the findings on the dataset and the model."""
    return findings_section(run.findings)


def files(run: RunEvaluation) -> Section:
    """Count the used files, and list the excluded files by reason and the duplicates whose labels conflict."""
    short_path, used = relative_to(Path.cwd(), pl.col("path")), run.dataset.photos()
    conflicts = find_conflicting_duplicates(run.dataset, run.settings).head(_MAX_FILES_LISTED)
    html = render_template(
        "run_files.html",
        notes=run.dataset.notes,
        used=count_distinct(used, "path"),
        object_count=count_rows(used.filter(is_object(used))),
        excluded=_list_excluded_files(run.dataset.files),
        exceeds_spreadsheet=count_rows(run.dataset.files) >= _SPREADSHEET_ROWS,
        conflicts=[
            duplicates.select(short_path, "label").rows() for duplicates in conflicts.partition_by("duplicate_id")
        ],
    )
    return Section("What happened to every file", html=html, anchor="files")


def split(run: RunEvaluation) -> Section:
    """Show how many photos and groups each split has."""
    sizes = [
        (name, size.samples, "object" if size.has_objects else "photo", size.groups)
        for name, size in run.dataset.split_sizes.items()
    ]
    text = (
        "The model learns from training photos, validation photos guide its settings, and test photos are only scored. "
        f"A group is the photos of one thing. Groups come from {run.dataset.grouping}."
    )
    return Section("The split", text, html=render_template("run_split.html", sizes=sizes), anchor="split")


def cross_validation(run: RunEvaluation) -> Section | None:
    """Give the score of each fold and of all folds together."""
    if not run.folds:
        return None
    scores, results = run.folds.scores, run.folds.photos.select("fold", correct=pl.Series(run.folds.correct))
    by_fold = results.group_by("fold", maintain_order=True).agg(pl.len(), pl.col("correct").mean())
    rows = [[fold, f"{count:,}", f"{accuracy:.1%}"] for fold, count, accuracy in by_fold.iter_rows()]
    text = f"Each fold is scored by a model trained without it. Over all folds, {scores.measure} is {scores.accuracy}."
    return Section("Cross-validation", text, table=[["Fold", _count_heading(run), scores.measure.capitalize()], *rows])


def training(run: RunEvaluation) -> Section:
    """Describe how the model was trained, and plot its learning curves if this run trained it."""
    text, curves = run.model.about["description"], []
    if run.trained:
        curves = plots.plot_learning_curves(run.trained.curve, run.headline.scores.measure, run.trained.step_name)
        text += (
            " Loss measures how wrong the model is, so lower is better. A validation line that stays much worse than "
            "the training line means overfitting. "
        )
        if run.trained.member.head:
            text += "These curves are from before the validation photos were added for the last fit."
        else:
            text += "Training photos are augmented, and the hard ones are sampled more often, so they may score lower."
    return Section("Training", text, plots=curves, anchor="training")


def balancing(run: RunEvaluation) -> Section | None:
    """Give each cell's size before and after balancing."""
    return cell_sizes_section(run.dataset.plan) if run.dataset.plan else None


def added_samples(run: RunEvaluation) -> Section | None:
    """Show examples of the samples that balancing adds."""
    return added_samples_section(run.dataset.plan, run.dataset.photos("train")) if run.dataset.plan else None


def ensemble(run: RunEvaluation) -> Section | None:
    """Plot the test score against the number of networks in the ensemble."""
    if not run.ensemble_curve:
        return None
    text = "The plot gives the score of the first network, the first two, and so on. Grey lines are 95% intervals."
    plot = plots.plot_ensemble_sizes(f"Test {run.headline.scores.measure}", run.ensemble_curve)
    return Section("The ensemble", text, plots=[plot])


def classes(run: RunEvaluation) -> Section:
    """Give each class's photos in each split, and its precision, recall and F1."""
    sizes = {split: Counter(count_values(run.dataset.photos(split), "label")) for split in run.dataset.split_sizes}
    html = render_template(
        "run_classes.html",
        noun=run.noun,
        classes=list(zip(run.dataset.classes, run.model.display_names, run.headline.scores.per_class, strict=True)),
        sizes=sizes,
        largest_class=max(sum(sizes.values(), Counter()).values()),
        removed=count_removed_by_triage(run.dataset),
    )
    return Section("Class by class", html=html, anchor="classes")


def confusion_matrix(run: RunEvaluation) -> Section:
    """Draw the confusion matrix."""
    matrix = "", run.headline.scores, run.model.display_names
    return Section("Confusion matrix", matrices=[matrix], anchor="confusion")


def commonest_mistakes(run: RunEvaluation) -> Section | None:
    """List the largest cells off the diagonal, unless the confusion matrix is small enough to read at a glance."""
    names = run.model.display_names
    rows = [
        [f"{names[label]} → {names[prediction]}", f"{count:,}"]
        for label, prediction, count in sorted(run.headline.scores.confusion, key=lambda cell: -cell[2])
        if label != prediction
    ]
    if not rows or len(names) <= 5:
        return None
    header = ["Labelled → predicted", _count_heading(run)]
    return Section("The commonest mistakes", table=[header, *rows[:_MAX_CONFUSIONS_LISTED]])


def slices(run: RunEvaluation) -> Section | None:
    """Give the score on each slice of the test photos."""
    if not run.slices:
        return None
    measure = run.test.scores.measure
    rows = [[f"{row.by}: {row.value}", f"{row.accuracy.n:,}", str(row.accuracy)] for row in run.slices]
    return Section(
        "Slices",
        f"A slice is a subset of the test {run.noun}s. The table gives {measure} for each value of every field that "
        "has few values, and for the lowest and highest quarter by brightness, sharpness and size.",
        table=[["Slice", _count_heading(run), f"{measure.capitalize()} (95% interval)"], *rows],
        anchor="slices",
    )


def confidence(run: RunEvaluation) -> Section:
    """Give the threshold for each target precision, and plot the reliability and coverage curves."""
    rows = []
    for row in run.thresholds:
        cells = ["not reached on validation", "", ""]
        if row.threshold is not None:
            cells = [f"{row.threshold:.4f}", f"{row.answered:.1%}", f"{row.right:.2%}"]
        rows.append([f"{row.precision:.1%} precision", *cells])
    reliability, coverage = reliability_curve(run.test), coverage_curve(run.test)
    measure, flagged = run.test.scores.measure.capitalize(), run.test.photos["out_of_distribution"].to_numpy().mean()
    return Section(
        "Confidence",
        "Confidence is the probability that the model gives to its prediction. If the first plot follows the dashed "
        "line, predictions with a confidence of 80% are right 80% of the time. To reach a target precision, those "
        "below a threshold are marked unsure. Thresholds are chosen on validation photos and scored on the whole test "
        "set, and the --precision option of predict applies them in the same way. Whatever the threshold, "
        f"{flagged:.1%} of test {run.noun}s are marked unsure because they are unlike the training photos.",
        table=[["Target", "Unsure below", f"{_count_heading(run)} answered", "Right among those"], *rows]
        if rows
        else (),
        plots=[
            plots.plot_shares(f"{measure} at each confidence", "confidence", reliability, diagonal=True),
            plots.plot_shares(f"{measure} against coverage", f"{run.noun}s answered, most confident first", coverage),
        ],
        anchor="confidence",
    )


def confident_mistakes(run: RunEvaluation) -> Section:
    """Show the photos that the model got wrong with the highest confidence."""
    test = run.headline
    results = pl.DataFrame({"label": test.targets, "prediction": test.predictions, "confidence": test.confidence})
    mistakes = results.with_row_index().filter(~test.correct).sort("confidence", descending=True)
    # Further examples of one confusion go last, so that the frames of one track can't fill the section.
    is_repeat = pl.int_range(pl.len()).over("label", "prediction") >= _CARDS_PER_CONFUSION
    indices = mistakes.sort(is_repeat, maintain_order=True)["index"].head(_CARDS).to_list()
    text = "The model made no mistake on these photos."
    if indices:
        text = f"These wrong predictions have the highest confidence. Check their labels too. {_CARD_LEGEND}"
    return Section("The worst mistakes", text, html=_render_prediction_cards(run, indices), anchor="mistakes")


def random_predictions(run: RunEvaluation) -> Section:
    """Show a seeded random sample of the test photos with their predictions."""
    indices = np.random.default_rng(0).permutation(len(run.headline.photos))[:_CARDS].tolist()
    html = _render_prediction_cards(run, indices)
    return Section("A random sample of predictions", _CARD_LEGEND, html=html, anchor="samples")


def layers(run: RunEvaluation) -> Section | None:
    """List the layers of a network that this run trained."""
    if not run.trained or not run.trained.layers:
        return None
    rows = [[f"{name} {kind}", shape, f"{size:,}" if size else ""] for name, kind, shape, size in run.trained.layers]
    return Section("Layers", table=[["Layer", "Output", "Parameters"], *rows])


def _count_heading(run: RunEvaluation) -> str:
    return f"{run.noun.capitalize()}s"


def _list_excluded_files(files: pl.LazyFrame) -> list[tuple[str, str, int, list[str]]]:
    """Return each status and reason for excluding files, with the number of those files and the first few of them."""
    reason, detail = (pl.col("reason").str.splitn(": ", 2).struct[index] for index in (0, 1))
    entry = pl.concat_str(relative_to(Path.cwd(), pl.col("path")), "(" + detail + ")", separator=" ", ignore_nulls=True)
    excluded = files.filter(~IS_USED)
    if has_objects(excluded):
        excluded = excluded.filter(~is_object(excluded) | pl.struct("path", "reason").hash().is_first_distinct())
    counts: Counter[tuple[str, str]] = Counter()
    examples: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for batch in iter_batches(excluded.select("status", reason=reason, entry=entry)):
        by_reason = batch.group_by("status", "reason").agg(pl.len(), pl.col("entry").head(_MAX_FILES_LISTED))
        for status, cause, count, entries in by_reason.iter_rows():
            counts[status, cause] += count
            examples[status, cause] += entries[: _MAX_FILES_LISTED - len(examples[status, cause])]
    ordered = sorted(counts, key=lambda key: (key[0], -counts[key], key[1]))
    return [(*key, counts[key], examples[key]) for key in ordered]


def _render_prediction_cards(run: RunEvaluation, indices: list[int]) -> str:
    """Return HTML that shows each of these headline photos with its label and its most probable classes."""
    test = run.headline
    photos = test.photos[indices]
    paths = photos.select(relative_to(Path.cwd(), pl.col("path"))).to_series()
    probabilities = test.probabilities[np.array(indices, int)]
    top_classes = top_k_classes(probabilities, _CLASSES_PER_CARD)
    cards = [
        {
            "path": path,
            "thumbnail": thumbnail,
            "target": test.targets[index],
            "probabilities": dict(zip(top, row[top], strict=True)),
        }
        for index, path, thumbnail, row, top in zip(
            indices, paths, thumbnail_urls(photos), probabilities, top_classes, strict=True
        )
    ]
    return render_template("run_predictions.html", cards=cards, names=run.model.display_names)
