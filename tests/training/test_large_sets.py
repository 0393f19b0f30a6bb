from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from curbside import Settings
from curbside.inference import shard_store
from curbside.metrics import log_loss
from curbside.models.backbone import Backbone
from curbside.out_of_core.keys import sorted_rows
from curbside.progress import SILENT
from curbside.training import large_probe, probe, streamed_head
from curbside.training.head_samples import embed_samples, embed_to_disk
from curbside.training.job import TrainingJob
from curbside.training.large_probe import choose_subset
from curbside.training.linear_head import HeadRecipe, fit_head
from curbside.training.pseudo_labels import with_soft_targets
from curbside.training.streamed_head import fit_streamed_head
from curbside.training.train import train_model

from pictures import class_folders, dataset_of


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return dataset_of(class_folders(tmp_path_factory.mktemp("photos"), ("left", "right"), 12))


def test_a_streamed_head_reaches_the_optimum_although_the_samples_are_in_order_of_class(monkeypatch):
    monkeypatch.setattr(streamed_head, "_BATCH_SIZE", 128)
    monkeypatch.setattr(streamed_head, "_BUFFER_ROWS", 2048)
    random = np.random.default_rng(0)
    targets = np.repeat([0, 1, 2], [5000, 2500, 503])
    features = ((random.normal(size=(len(targets), 8)) + np.eye(8)[targets]) * 0.5 ** np.arange(8) + 3).astype("f4")
    recipe, calls = HeadRecipe(random.normal(size=(8, 3)).astype("f4"), 0.1, 0), []
    head = fit_streamed_head(features, targets, recipe, features[::9], 0, lambda _, *counts: calls.append(counts))
    assert log_loss(head(features), targets) < log_loss(fit_head(features, targets, recipe)(features), targets) + 0.002
    assert calls[-1] == (16 * len(targets),) * 2


@pytest.mark.parametrize("group_size", [5, 4000])
def test_the_subset_is_small_and_has_every_class_whatever_the_groups(group_size, monkeypatch):
    monkeypatch.setattr(large_probe, "_SUBSET_TRAINING_PHOTOS", 800)
    monkeypatch.setattr(large_probe, "_SUBSET_VALIDATION_PHOTOS", 100)
    rows = np.arange(10_000)
    labels, splits = np.where(rows == 7, "rare", "common"), np.where(rows < 8000, "train", "validation")
    subset = choose_subset(pl.LazyFrame({"split_unit": rows // group_size, "label": labels, "split": splits}))
    assert sorted(subset.group_by("split", "label").len()["len"]) == [1, 100, 800]
    if group_size == 5:
        assert set(subset.filter(split="train", label="common")["split_unit"].unique_counts()) == {5}


def test_rows_are_ordered_as_a_stable_sort_orders_them():
    table = pl.DataFrame({"text": ["b", "a", "b", "a", "b"], "edge": [0.5, 0.2, None, 0.2, 0.1]}).with_row_index()
    expected = table.sort("text", "edge", maintain_order=True)["index"]
    assert sorted_rows(table.lazy(), "text", "edge").tolist() == expected.to_list()


@pytest.mark.parametrize("options", [{"effort": "best", "regions": True}, {"per_cell": 20}])
def test_a_streamed_probe_learns_from_the_samples_that_one_in_memory_does(
    options, dataset, backbone, tmp_path, monkeypatch
):
    settings = Settings(backbone=str(backbone), mirror_swaps={"left": "right"}, penalty=1, **options)
    job = TrainingJob(dataset, settings, tmp_path, SILENT)
    whole = train_model(job, None)
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 7)
    monkeypatch.setattr(probe, "_MAX_PHOTOS_IN_MEMORY", 10)
    monkeypatch.setattr(streamed_head, "_MIN_STEPS", 150)
    streamed = train_model(job, None)
    assert streamed.record.description == whole.record.description and len(streamed.record.curve) == 21
    first, second = (result.model.members[0].head.weight.ravel() for result in (whole, streamed))
    assert np.corrcoef(first, second)[0, 1] > 0.98
    assert all(
        np.allclose(streamed.model.learned[name], hashes, atol=0.01) for name, hashes in whole.model.learned.items()
    )


def test_a_streamed_probe_with_no_validation_photos_keeps_its_temperature(dataset, backbone, tmp_path, monkeypatch):
    dataset = replace(dataset, files=dataset.files.with_columns(pl.col("split").replace("validation", "train")))
    job = TrainingJob(dataset, Settings(backbone=str(backbone), regions=False), tmp_path, SILENT)
    cross_validated = probe.train_probe(job).member.temperature
    monkeypatch.setattr(probe, "_MAX_PHOTOS_IN_MEMORY", 10)
    monkeypatch.setattr(streamed_head, "_MIN_STEPS", 20)
    assert probe.train_probe(job).member.temperature == pytest.approx(cross_validated) != 1


def test_corrupted_samples_on_disk_line_up_with_their_classes(dataset, backbone, tmp_path):
    job = TrainingJob(dataset, Settings(robust=True, mirror_swaps={"left": "right"}), tmp_path, SILENT)
    photos, network = job.samples("split_unit"), Backbone(backbone, tmp_path, SILENT).network
    stored, in_memory = embed_to_disk(job, photos, network), embed_samples(job, photos.collect(), network)
    assert np.array_equal(stored.outputs(np.arange(1, len(stored.targets), 2)), in_memory.outputs[1::2])
    assert np.array_equal([stored.targets, stored.is_validation], [in_memory.targets, in_memory.is_validation])


def test_a_student_is_the_same_from_batches_of_a_reversed_table_on_disk(dataset, backbone, tmp_path, monkeypatch):
    teacher = train_model(TrainingJob(dataset, Settings(backbone=str(backbone), regions=False), tmp_path, SILENT), None)
    settings = Settings(method="scratch", network="linear", effort="quick", epochs=2, per_cell=12)

    def train_student(dataset, folder):
        job = with_soft_targets(TrainingJob(dataset, settings, tmp_path / folder, SILENT), teacher.model)
        return train_model(job, None).model.members[0].network.id  # The id is a hash of the data and the weights.

    expected = train_student(dataset, "whole")
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 7)
    monkeypatch.setattr(shard_store, "_MAX_PRELOADED_BYTES", 0)
    assert train_student(replace(dataset, files=dataset.files.collect().reverse().lazy()), "batched") == expected
