"""Tests the robustness, bias, comparison, preview and explanation pages."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from curbside import Workspace
from curbside.evaluation.robustness import Robustness
from curbside.images.corruptions import CORRUPTIONS
from curbside.metrics import compute_scores
from curbside.pipelines.compare import report_comparison, score_saved_model
from curbside.pipelines.store import Store
from curbside.progress import SILENT
from curbside.report.bias_page import BiasExperiment, SliceScores, bias_summary
from curbside.report.comparison_page import comparison_summary
from curbside.report.explanation_page import ExplainedPhoto, summarise_explanations
from curbside.report.robustness_page import robustness_summary

from layout import assert_fits_phones, open_offline
from pictures import tinted

PHOTOS = 40


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Return photos in two slices, with long class names."""
    table = tinted(tmp_path_factory.mktemp("photos"))
    return table.with_columns(
        truth="Mercedes-Benz_Sprinter_Extended_High_Roof_Cargo_Van_" + pl.col("truth"),
        light=pl.Series(["day"] * 3 + ["night"]).gather(np.arange(len(table)) // 3 % 4),
    )


@pytest.fixture(scope="module")
def workspace(table, tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("workspace"))
    workspace.run(table, label="truth", network="cnn", width=8, image_size=16, epochs=2, group="none", name="m")
    return workspace


def study_of_two_small_models(workspace):
    """Run a study without the minutes that training its real models would take."""
    store, names = Store(workspace.root, SILENT), workspace.compare("m", sweep={"width": [4, 8]}).table["model"]
    return report_comparison(store, [score_saved_model(store, name) for name in names], "architecture")


@pytest.mark.parametrize(
    ("kind", "terms"),
    [
        ("robustness", {"Accuracy", "Clean", "Severity", "Confidence", "Unsure"}),
        ("bias", {"Accuracy", "Plain", "Robust", "Slice", "Severity"}),
        ("comparison", {"Accuracy", "Validation", "Test", "p", "Verdict"}),
        ("study", {"Accuracy", "Validation", "Test", "p", "Verdict"}),
        ("explanation", {"Heat map", "Kernel", "Feature map", "ReLU"}),
        ("preview", set()),
    ],
)
def test_each_page_opens_with_its_answer_defines_its_terms_and_fits_a_phone(kind, terms, workspace, table, browser):
    result = {
        "robustness": lambda: workspace.robustness("m", sample=12),
        "bias": lambda: workspace.bias("m", on="light=day", sample=2),
        "comparison": lambda: workspace.compare("m", sweep={"epochs": [1, 2]}),
        "study": lambda: study_of_two_small_models(workspace),
        "explanation": lambda: workspace.explain("m", table["path"][0]),
        "preview": lambda: workspace.preview("m", per_cell=40),
    }[kind]()
    page = open_offline(browser, result.report)
    lead = page.inner_text("h1 + .lead")
    if kind == "explanation":
        assert f"answers “{result.labels[0]}”" in lead
    elif kind != "preview":
        assert lead.endswith(".") and result.summary == f"{lead} {page.inner_text('.lead + p')}"
        assert "No photo was left out" in result.summary or "The score leaves out" in result.summary
    assert terms <= set(page.locator("dt").all_inner_texts())
    assert_fits_phones(page, kind)


def scores_with(matches):
    """Return the scores of a model that gets only the first `matches` photos right."""
    return compute_scores(
        np.eye(2)[(np.arange(PHOTOS) >= matches).astype(int)], np.zeros(PHOTOS, int), np.arange(PHOTOS)
    )


def robustness_with(clean, corrupted, **by_kind):
    """Return results with this many photos right when clean, when corrupted, and under any kinds that differ."""
    photos = pl.DataFrame({"split_unit": range(PHOTOS)})
    correct = {kind: np.tile(np.arange(PHOTOS) < by_kind.get(kind, corrupted), (5, 1)) for kind in CORRUPTIONS}
    return Robustness(photos, np.zeros(PHOTOS, int), np.arange(PHOTOS) < clean, 1, correct, {}, {}, {})


def test_the_robustness_answer_follows_the_scores():
    answer, _ = robustness_summary("m", robustness_with(40, 20, fog=1))
    assert "falls from 100.0% to 47.5%" in answer and "most with fog, to 2.5%" in answer
    assert robustness_summary("m", robustness_with(20, 20))[0].startswith("Corruption doesn't lower")


@pytest.mark.parametrize(("matches", "verdict"), [(35, "clearly helps"), (22, "can't tell"), (5, "clearly hurts")])
def test_robust_training_is_said_to_help_only_if_the_data_shows_it(matches, verdict):
    corrupted = {"plain": robustness_with(40, 20), "robust": robustness_with(40, matches)}
    day, dusk, night = (
        SliceScores(name, scores_with(plain), scores_with(30))
        for name, plain in {"light=day": 40, "light=dusk": 20, "light=night": 10}.items()
    )
    assert verdict in bias_summary(BiasExperiment(day, [], corrupted))[0]
    answer, _ = bias_summary(BiasExperiment(day, [dusk, night], corrupted))
    assert "100.0% accuracy on such photos and 25.0% on light=night" in answer and verdict in answer


@pytest.mark.parametrize(
    ("verdict", "opening"),
    [
        ("worse", "On the test set, using the whole photo is clearly better than cropping"),
        ("no clear difference", "The data can't tell using the whole photo apart from cropping"),
        ("better on test", "The data names no single winner: using the whole photo comes first on validation"),
    ],
)
def test_a_study_answers_in_the_words_of_its_question(verdict, opening):
    test = SimpleNamespace(scores=scores_with(20), photos=pl.DataFrame())
    models = [SimpleNamespace(name=name, test=test) for name in ("crop", "whole")]
    ranking = pl.DataFrame({"model": ["whole", "crop"], "validation": 0.9, "test": 0.5, "verdict": ["first", verdict]})
    assert comparison_summary(models, ranking, "crop", "")[0].startswith(opening)


def test_the_explanation_names_the_region_with_the_most_heat():
    def explained(row, column, strength=1):
        heat = np.zeros((30, 60), np.float32)
        heat[row, column] = strength
        return ExplainedPhoto("a.jpg", "Stop", 0.9, False, heat, heat, None)

    assert "“Stop” with 90.0% confidence, and relies most on the top right" in summarise_explanations(
        "m", [explained(2, 55)]
    )
    assert "no single part" in summarise_explanations("m", [explained(0, 0, strength=0)])
    several = summarise_explanations("m", [explained(28, 2), explained(15, 30), explained(15, 30)])
    assert several.startswith("For 2 of these 3 photos, the model m relies most on the centre")
    assert "bottom left for 1 photo" in several
