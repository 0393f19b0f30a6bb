"""Time training and backbone features on a CUDA GPU. Usage: gpu.py DATA, which holds gtsrb/ and listings/photos/."""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from curbside import Progress, Workspace
from curbside.images.decode import FULL_BOX
from curbside.images.framing import crop_batch
from curbside.models.backbone import Backbone
from curbside.parallel import chunked, map_in_threads


class TrainingClock(Progress):
    """Measures from the line that describes the network to the end of its last epoch."""

    def note(self, text):
        if "trained from scratch" in text:
            self.started = time.perf_counter()
        elif text.startswith("Epoch"):
            self.seconds = time.perf_counter() - self.started


def train_signs(data, scratch):
    for effort in ("quick", "standard"):
        clock, started = TrainingClock(), time.perf_counter()
        result = Workspace(scratch / effort, clock).run(
            data / "train.csv", test=data / "test.csv", label="sign", preset="gtsrb", effort=effort, device="cuda"
        )
        whole = time.perf_counter() - started
        print(f"GTSRB {effort}: {result.scores.accuracy}; {clock.seconds:.1f} s of training, {whole:.1f} s in all")


def extract_features(photos, scratch):
    """The weights are random, since speed doesn't depend on them and the machine may be offline."""
    import transformers

    transformers.SiglipVisionModel(transformers.SiglipVisionConfig()).save_pretrained(folder := scratch / "siglip")
    preprocessing = {"size": 224, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    network = Backbone(str(folder), scratch / "backbones", Progress(), device="cuda").network
    pictures = [(str(path), FULL_BOX) for path in sorted(photos.rglob("*.jpg"))[:200]] * 50
    network.run_shard(pictures[:1])
    passes = {
        "decoding alone": lambda: map_in_threads(partial(crop_batch, side=network.side), chunked(pictures, 32)),
        "ViT-B/16 features": lambda: network.stream(pictures),
    }
    for name, shards in passes.items():
        started = time.perf_counter()
        done = sum(len(rows) for rows, _ in shards())
        print(f"{name}: {done / (time.perf_counter() - started):,.0f} photos a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        train_signs(Path(sys.argv[1], "gtsrb"), Path(folder))
        extract_features(Path(sys.argv[1], "listings/photos"), Path(folder))
