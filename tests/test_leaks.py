"""No route may carry a test photo's label into a model. Labels are random here, so any score above chance is a leak."""

import json

import httpx
import numpy as np
import polars as pl
import pytest

from curbside import CurbsideError, Workspace
from curbside.models.saved_model import load_model

from pictures import picture, tinted, tiny_siglip

CLASSES = list("abcd")


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """This backbone has more features than there are labels, so a head can learn every label by heart."""
    backbone = tiny_siglip(tmp_path_factory.mktemp("wide"), width=256)
    return {"backbone": backbone, "regions": False, "penalty": 0.001, "pseudo_above": 0, "shares": [45, 45, 10]}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pile")
    paths = [str(folder / f"{seed * 7919}x.png") for seed in range(900)]
    for seed, path in enumerate(paths):
        picture(seed, (32, 32)).save(path)
    return pl.DataFrame({"path": paths})


@pytest.fixture(scope="module")
def labels(photos):
    return photos.head(80).with_columns(coin=pl.Series(np.random.default_rng(0).permutation(CLASSES * 20)))


def test_random_labels_score_chance_on_every_route(photos, labels, options, tmp_path):
    workspace, backbone = Workspace(tmp_path / "w"), options["backbone"]
    workspace.add(photos)
    workspace.import_labels("coin", labels.head(40))
    with workspace.label("coin", port=0, backbone=backbone) as server:
        client = httpx.Client(base_url=server.origin, trust_env=False, timeout=60)
        pages = (client.get("/api/browse", params={"page": page}).json()["photos"] for page in range(19))
        cards = {card["name"].split("/")[1]: card for page in pages for card in page}
        for path, label in labels.tail(40).iter_rows():
            answer = {"photos": [cards[path.rsplit("/", 1)[1]]["id"]], "label": label, "screen": "browse"}
            client.post("/api/answer", json=answer).raise_for_status()
    results = {"import and the app": workspace.train(label="coin", **options)}
    results["pseudo-labels"] = workspace.run(labels, label="coin", pseudo=photos, **options)
    results["pseudo-labels in folds"] = workspace.run(labels, label="coin", pseudo=photos, folds=2, **options)
    assert workspace.apply("coin", above=0, backbone=backbone).photos == 820
    results["apply"] = applied = workspace.train(label="coin", **options)
    results["apply, then another split"] = workspace.train(label="coin", **options | {"shares": [40, 50, 10]})
    results["apply, then folds"] = workspace.train(label="coin", folds=2, **options)
    results["apply, then --test"] = workspace.train(label="coin", test=labels.tail(40), **options)
    results["distil"] = workspace.distil(applied, backbone=backbone, epochs=2, pseudo=photos)
    results["ensemble"] = workspace.ensemble(applied, results["distil"])
    workspace.export_labels("coin", tmp_path / "labels.csv", with_model=True)
    results["an export, in another workspace"] = Workspace(tmp_path / "other").run(tmp_path / "labels.csv", **options)

    scores = {route: result.scores.accuracy for route, result in results.items()}
    assert all(
        result.scores.measure == "accuracy" and 30 <= result.scores.accuracy.n <= 80 for result in results.values()
    )
    assert max(score.value for score in scores.values()) < 0.42, scores
    assert len(pl.read_csv(applied.report.with_name("split.csv"))) > 800
    # The stored labels do leak, which shows that this test would notice.
    assert workspace.train(label="coin", keep_model_labels=True, **options).scores.accuracy.value > 0.5


def test_the_model_is_the_same_whatever_the_test_labels_are(photos, labels, options, tmp_path):
    workspace = Workspace(tmp_path)
    workspace.add(photos)

    def answers(given):
        workspace.import_labels("coin", given)
        workspace.apply("coin", above=0, backbone=options["backbone"])
        result = workspace.train(label="coin", **options)
        return result, workspace.predict(result, labels)

    result, before = answers(labels)
    test = pl.read_csv(result.report.with_name("split.csv")).filter(split="test")["path"]
    shifted = pl.when(pl.col("path").is_in(test.implode())).then(pl.col("coin").replace(CLASSES, list("bcda")))
    assert answers(labels.with_columns(coin=shifted.otherwise("coin")))[1].equals(before)


def test_corrections_on_scored_photos_reach_no_crop(scrape, backbone, tmp_path):
    table = scrape.select("path", "listing", half=(pl.col("listing").rank("dense") % 2).cast(str))
    options = {"label": "half", "preset": "cars", "backbone": backbone, "regions": False}
    workspace = Workspace(tmp_path)
    before = workspace.run(table, **options)
    split = pl.read_csv(before.report.with_name("split.csv"))
    workspace.triage(table, corrections=split.filter(split="test").select("path", usable=pl.lit("no")))
    after = workspace.run(table, **options)
    assert not load_model(after.model).locator.refits
    assert workspace.predict(after, table).equals(workspace.predict(before, table))

    # Now those photos are one fold. Its model must not have the refit, though the saved model has.
    table = table.with_columns(part=pl.col("path").is_in(split.filter(split="test")["path"].implode()))
    table = table.with_columns(part=pl.when("part").then(0).otherwise(1 + pl.col("listing").rank("dense") // 2 % 2))
    folded = workspace.run(table, folds="part", **options)
    assert load_model(folded.model).locator.refits
    slices = json.loads(folded.report.with_name("metrics.json").read_text())["slices"]
    assert (
        next(row for row in slices if (row["by"], row["value"]) == ("part", "0"))["accuracy"]["n"]
        == before.scores.accuracy.n
    )
    assert folded.summary.usable.accuracy.n >= before.summary.usable.accuracy.n


def test_few_trusted_labels_are_scored_alone(backbone, tmp_path):
    table = tinted(tmp_path / "photos")
    table = table.with_columns(label_source=pl.when(pl.row_index() >= 15).then(pl.lit("Model")))
    result = Workspace(tmp_path / "w").run(table, label="truth", backbone=backbone)
    assert (result.scores.measure, result.scores.accuracy.n) == ("accuracy", 3)


def test_agreement_with_model_labels_is_never_called_accuracy(backbone, tmp_path):
    workspace, table = Workspace(tmp_path / "w"), tinted(tmp_path / "photos").with_columns(label_source=pl.lit("model"))
    result = workspace.run(table, label="truth", backbone=backbone, name="m")
    workspace.predict(result, tinted(tmp_path / "new", 10, 500)["path"]).write_csv(tmp_path / "answers.csv")
    on_own_answers = workspace.evaluate(result, tmp_path / "answers.csv")
    compared, corrupted = (
        workspace.compare("m", sweep={"penalty": [1, 2]}, backbone=backbone),
        workspace.robustness("m", sample=3),
    )
    texts = [str(result), str(on_own_answers), compared.summary, corrupted.summary]
    texts += [page.report.read_text() for page in (result, on_own_answers, compared, corrupted)]
    assert all("agreement" in text and "accuracy" not in text.lower() for text in texts)
    test = json.loads(result.report.with_name("metrics.json").read_text())["test"]
    assert test["accuracy"] is None and test["agreement"] == result.scores.accuracy.value
    assert workspace.export("m", tmp_path / "m.onnx").accuracy is None


def test_model_labels_of_unknown_origin_need_a_word_from_the_user_beside_a_trusted_test_set(backbone, tmp_path):
    workspace, test = Workspace(tmp_path / "w"), tinted(tmp_path / "test", 5, 500)
    table = tinted(tmp_path / "photos").with_columns(label_source=pl.lit("model"))
    with pytest.raises(CurbsideError, match="--keep-model-labels"):
        workspace.run(table, label="truth", test=test, backbone=backbone)
    scores = workspace.run(table, label="truth", test=test, backbone=backbone, keep_model_labels=True).scores
    assert (scores.measure, scores.accuracy.n) == ("accuracy", 15) and scores.accuracy.value > 0.9


def test_triage_teaches_views_where_people_labelled_a_few(scrape, backbone, tmp_path):
    workspace = Workspace(tmp_path)
    workspace.triage(scrape.select("path", "listing"))
    trusted = scrape.filter(usable="yes").gather_every(3).select("path", "view")
    workspace.import_labels("view", trusted)
    result = workspace.train(label="view", backbone=backbone, regions=False)
    split = pl.read_csv(result.report.with_name("split.csv"))
    assert set(split.filter(pl.col("split") != "train")["path"]) <= set(trusted["path"])
    taught = split.join(trusted, on="path", how="anti").join(scrape, on="path")
    assert len(taught) > 50 and taught["label"].eq_missing(taught["view"]).mean() > 0.8


def test_tables_that_curbside_writes_keep_saying_that_a_model_gave_their_labels(backbone, tmp_path):
    workspace, table = Workspace(tmp_path / "w"), tinted(tmp_path / "photos").with_columns(label_source=pl.lit("model"))
    result = workspace.run(table, label="truth", backbone=backbone)
    for target in ("samples.csv", "samples"):
        workspace.preview(result, write=tmp_path / target, backbone=backbone)
    for source in (
        result.report.with_name("split.csv"),
        result.report.with_name("files.csv"),
        tmp_path / "samples.csv",
        tmp_path / "samples",
    ):
        assert workspace.run(source, backbone=backbone).scores.measure == "agreement", source
    as_triage = table.select("path", usable=pl.lit("yes"), view="truth", usable_confidence=0.9)
    assert workspace.run(as_triage, label="usable+view", backbone=backbone).scores.measure == "agreement"
    by_hand = table.select("path", label="truth", unsure=pl.lit("no"))
    assert workspace.run(by_hand, backbone=backbone).scores.measure == "accuracy"


def test_corrections_to_triage_are_no_test_set_and_can_be_taken_back(scrape, backbone, tmp_path):
    workspace, file = Workspace(tmp_path / "w"), tmp_path / "edited.csv"
    written = pl.read_csv(workspace.triage(scrape.select("path", "listing")).csv)
    flipped = pl.when(pl.row_index() % 10 == 0).then(pl.col("usable").replace({"yes": "no", "no": "yes"}))
    written.with_columns(usable=flipped.otherwise("usable")).write_csv(file)
    workspace.triage(corrections=file)
    scores = workspace.train(label="usable", backbone=backbone, regions=False).scores
    assert scores.measure == "agreement" and scores.accuracy.n > 40
    written.write_csv(file)
    assert (
        workspace.triage(corrections=file).table["usable"].gather_every(10).equals(written["usable"].gather_every(10))
    )
