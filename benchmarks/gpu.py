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
    """Measures the seconds from the note that describes the network to the end of its last epoch."""

    def note(self, text):
        if "trained from scratch" in text:
            self.started = time.perf_counter()
        elif text.startswith("Epoch"):
            self.seconds = time.perf_counter() - self.started


def time_sign_training(data, scratch):
    """Time GTSRB runs at two efforts, and print their accuracy."""
    for effort in ("quick", "standard"):
        clock, started = TrainingClock(), time.perf_counter()
        result = Workspace(scratch / effort, clock).run(
            data / "train.csv", test=data / "test.csv", label="sign", preset="gtsrb", effort=effort, device="cuda"
        )
        total = time.perf_counter() - started
        print(f"GTSRB {effort}: {result.scores.accuracy}; {clock.seconds:.1f} s of training, {total:.1f} s in all")


def time_embeddings(photos, scratch):
    """Time a ViT-B/16 with random weights, since speed doesn't depend on them and the machine may be offline."""
    import transformers

    transformers.SiglipVisionModel(transformers.SiglipVisionConfig()).save_pretrained(folder := scratch / "siglip")
    preprocessing = {"size": 224, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    network = Backbone(str(folder), scratch / "backbones", Progress(), device="cuda").network
    crops = [(str(path), FULL_BOX) for path in sorted(photos.rglob("*.jpg"))[:200]] * 50
    network.run_shard(crops[:1])
    passes = {
        "decoding alone": lambda: map_in_threads(partial(crop_batch, side=network.side), chunked(crops, 32)),
        "ViT-B/16 features": lambda: network.stream(crops),
    }
    for name, shards in passes.items():
        started = time.perf_counter()
        done = sum(len(rows) for rows, _ in shards())
        print(f"{name}: {done / (time.perf_counter() - started):,.0f} photos a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        time_sign_training(Path(sys.argv[1], "gtsrb"), Path(folder))
        time_embeddings(Path(sys.argv[1], "listings/photos"), Path(folder))
