import numpy as np

from curbside.inference.feature_cache import FeatureCache
from curbside.inference.predictor import Predictor
from curbside.inference.triage_network import triage_network
from curbside.models.model import Locator, Member, Model
from curbside.progress import SILENT
from curbside.sources.scan import scan_photos

from pictures import class_folders, listed
from recorded_progress import RecordedProgress


def test_batches_give_the_predictions_of_the_whole_table_under_one_progress_total(tmp_path, monkeypatch):
    photos = scan_photos(listed(class_folders(tmp_path / "photos", each=4)).files, None, SILENT)
    network, progress = triage_network(), RecordedProgress()
    model = Model(["a", "b"], ["a", "b"], "folder", [Member(network, 1)], locator=Locator(network), ood_threshold=0)
    whole = Predictor(model, FeatureCache(tmp_path / "whole")).predict(photos.collect())
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 3)
    predictor = Predictor(model, FeatureCache(tmp_path / "batched", progress))
    batches = list(predictor.iter_predictions(photos))
    assert [len(batch.photos) for batch in batches] == [3, 3, 2]
    counts = [done for _, done, _ in progress.calls]
    assert counts == sorted(counts) and counts[-1] == 8 and {total for _, _, total in progress.calls} == {8}
    stacked = predictor.predict(photos)
    assert stacked.photos.equals(whole.photos) and np.array_equal(stacked.probabilities, whole.probabilities)
    assert np.array_equal(predictor.classify(predictor.locate(photos)).ood_score, whole.output.ood_score)
    assert not list(predictor.iter_predictions(photos.clear()))
