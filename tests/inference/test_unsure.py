"""Which photos are unsure and why, in `predict`, `serve` and the export alike."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest

from curbside import Settings, Workspace
from curbside.images.decode import decode, read_file
from curbside.inference.onnx_export import build_export_graph
from curbside.inference.onnx_runtime import _import_without_telemetry
from curbside.inference.triage_network import triage_network
from curbside.models.backbone import Backbone
from curbside.models.makes import MAKES, find_makes
from curbside.models.model import Locator, Member, Model, ModelOutput
from curbside.models.runtime import Network
from curbside.models.saved_model import load_model, save_model
from curbside.progress import SILENT
from curbside.training.ensembles import with_ood_thresholds
from curbside.training.make_check import build_make_check, classes_are_makes, stored_embeddings, widen_margins

from pictures import put, tinted

MAKE_OF_COLOUR = {"blue": "Honda", "green": "BMW", "red": "Audi"}


def exported_flags(folder, paths):
    graph = build_export_graph(load_model(folder), {}).SerializeToString()
    session = _import_without_telemetry("onnxruntime").InferenceSession(graph, providers=["CPUExecutionProvider"])
    photos = (np.asarray(decode(read_file(str(path))).image) for path in paths)
    return np.concatenate([session.run(["unsure"], {"photo": photo})[0] for photo in photos])


@pytest.fixture(scope="module")
def makes(backbone, tmp_path_factory):
    """A model of Audi and BMW, and photos of those and of Honda. Each make is a colour that the backbone can name."""
    folder = tmp_path_factory.mktemp("makes")
    workspace, photos = Workspace(folder / "w"), tinted(folder / "photos")
    photos = photos.with_columns(make=pl.col("truth").replace(MAKE_OF_COLOUR))
    colours = workspace.run(photos, label="truth", backbone=backbone, regions=False).model
    embeddings = dict(zip(MAKE_OF_COLOUR.values(), load_model(colours).members[0].centres, strict=True))
    with pytest.MonkeyPatch.context() as patch:
        blank = np.zeros_like(embeddings["Audi"])
        patch.setattr(
            Backbone, "embed_texts", lambda _, texts: np.stack([embeddings.get(text, blank) for text in texts])
        )
        known = photos.filter(pl.col("make") != "Honda")
        return workspace, workspace.run(known, label="make", backbone=backbone, regions=False).model, photos, colours


def test_an_unknown_make_is_unsure_everywhere(makes):
    workspace, model, photos, _ = makes
    paths, unknown = photos["path"].to_list(), (photos["make"] == "Honda").to_list()
    answers = photos.join(workspace.predict(model, paths), on="path", maintain_order="left")
    assert answers["unsure_reason"].to_list() == ["unknown make" if flag else None for flag in unknown]
    assert (answers["unsure"] == "yes").to_list() == exported_flags(model, paths).tolist() == unknown
    groups = workspace.predict(model, photos, group="make")
    assert dict(groups.select("group", "unsure_reason").rows()) == {"Audi": None, "BMW": None, "Honda": "unknown make"}
    with workspace.serve(model, port=0) as server, httpx.Client(base_url=server.origin, trust_env=False) as client:
        served = [client.post("/predict", files={"file": Path(path).read_bytes()}).json() for path in paths[:3]]
    assert [(row["unsure"], row["unsure_reason"]) for row in served] == [(False, None)] * 2 + [(True, "unknown make")]


def test_classes_that_are_not_makes_get_no_make_check(makes):
    assert load_model(makes[3]).make_check_member is None


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("mercedes_benz", {"Mercedes-Benz"}),
        ("2016 CITROEN C4", {"Citroën"}),
        ("skoda: octavia", {"Škoda"}),
        ("AlfaRomeo", {"Alfa Romeo"}),
        ("VW", {"Volkswagen"}),
        ("Dodge Ram 1500", {"Dodge", "Ram"}),
        ("minivan", set()),
        ("07", set()),
    ],
)
def test_makes_are_found_in_class_names(name, found):
    assert find_makes(name) == found


def test_most_classes_must_name_a_make():
    assert classes_are_makes(["Audi", "Kia", "other"]) and not classes_are_makes(["seat", "wheel"])


def test_a_class_may_hold_other_makes():
    embeddings = np.eye(len(MAKES), dtype=np.float32)
    dodge, ram, audi = (embeddings[MAKES.index(make)] for make in ("Dodge", "Ram", "Audi"))
    check = build_make_check(["Audi", "Dodge", "other"], embeddings)
    rams, each_class = np.stack([ram] * 3), np.eye(3)
    assert check.flags(rams, each_class).tolist() == [True, True, False]
    check = widen_margins(check, np.stack([audi, audi, dodge, ram]), np.array([0, 0, 1, 1]))
    assert check.flags(rams, each_class).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("triages", "view", "flagged"),
    [
        (False, None, [False, False, True, True]),
        (True, "front", [False, False, False, True]),
        (True, None, [False, True, True, True]),
    ],
)
def test_a_head_tolerates_another_source_but_not_another_subject(triages, view, flagged):
    network = Network(Path(), "features", 8, 1)
    member = Member(network, 1, centres=np.array([[1.0, 0.0]]))
    model = Model(["a", "b"], ["a", "b"], "", [member], locator=Locator(network) if triages else None)
    model = with_ood_thresholds(model, ModelOutput(np.zeros((101, 2)), np.linspace(0.75, 0.85, 101)))  # a spread of 0.2
    features = np.array([[0.8, 0], [0.72, 0], [0.68, 0], [0.6, 0]])
    assert model.is_out_of_distribution(model.forward(lambda *_: features, [view] * 4)).tolist() == flagged


def test_the_export_knows_where_triage_sees_a_car(makes, scrape, tmp_path):
    workspace, _, _, colours = makes
    model = replace(load_model(colours), locator=Locator(triage_network()), ood_threshold=2, ood_threshold_for_cars=-2)
    save_model(model, tmp_path / "model")
    paths = [path for kind in ({"usable": "yes"}, {"reason": "interior"}) for path in scrape.filter(**kind)["path"][:2]]
    answers = workspace.predict(tmp_path / "model", paths)
    reasons = dict(answers.select("path", "unsure_reason").rows())
    assert [reasons[path] for path in paths] == [None, None, "unlike the training set", "unlike the training set"]
    assert exported_flags(tmp_path / "model", paths).tolist() == [False, False, True, True]


def test_a_network_gives_each_reason_and_its_export_agrees(trained, signs, tmp_path):
    workspace, result = trained
    strangers = put(tmp_path, *(f"{number}.png" for number in range(30)))
    answers = workspace.predict("signs", strangers, signs, unsure_below=1, top=2)
    assert answers.columns[-1] == "unsure_reason"
    assert set(answers["unsure_reason"]) == {"unlike the training set", "low confidence"}
    unlike = (answers["unsure_reason"] == "unlike the training set").to_numpy()
    assert (exported_flags(result.model, answers["path"]) == unlike).mean() > 0.98


def test_a_stored_model_keeps_the_score_that_its_threshold_was_set_on(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1.zip", tmp_path)
    name = next(iter(json.loads((tmp_path / "expected.json").read_text())["confidences"]))
    member = replace(load_model(next(tmp_path.rglob(f"models/{name}"))).members[0], centres=None)
    assert member.ood_score(np.array([[5.0, 1.0, -3.0]])).tolist() == [4.0]


@pytest.mark.usefixtures("real_data")  # Where the real photos are, the default backbone is too.
def test_the_shipped_embeddings_are_the_default_backbones(tmp_path):
    backbone = Backbone.from_settings(Settings(), tmp_path, SILENT)
    computed = backbone.embed_texts(list(MAKES[::40]))
    assert ((stored_embeddings(backbone)[::40] * computed).sum(1) > 0.99).all()
