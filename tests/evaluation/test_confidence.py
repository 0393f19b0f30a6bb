"""Tests confidence thresholds and the flag for out-of-distribution photos."""

import numpy as np
import pytest

from curbside import CurbsideError
from curbside.inference.thresholds import threshold_for_precision
from curbside.models.model import Model, ModelOutput

from pictures import put


def test_a_threshold_gives_the_target_precision():
    random = np.random.default_rng(0)
    confidence = random.uniform(0.5, 1, 20_000)
    held_out = ModelOutput(np.stack([confidence, 1 - confidence], 1), confidence)
    model = Model([], [], "", [], held_out=held_out, validation_targets=random.random(20_000) > confidence)
    assert threshold_for_precision(model, 0.9) == pytest.approx(0.81, abs=0.02)
    assert threshold_for_precision(model, 0.9999) is None


def test_photos_that_are_not_signs_are_marked_unsure(trained, signs, tmp_path):
    workspace, _ = trained
    unfamiliar = workspace.predict("signs", put(tmp_path, *(f"{number}.png" for number in range(30))))
    familiar = workspace.predict("signs", signs)
    assert (unfamiliar["unsure"] == "yes").mean() > 0.3 + (familiar["unsure"] == "yes").mean()
    assert unfamiliar["label"].null_count() == 0
    with pytest.raises(CurbsideError, match="Ask for a lower one"):
        workspace.predict("signs", signs, precision=0.999)
