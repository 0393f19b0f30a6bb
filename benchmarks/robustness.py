"""Time the corruptions beside `imagecorruptions`.

Usage: robustness.py DATA --imagecorruptions PYTHON
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from curbside.images.corruptions import corrupt
from curbside.images.framing import crop_to_square

from timing import PEERS, timed


def own_seconds(pictures, kind):
    corrupt(torch.from_numpy(pictures[:1]).permute(0, 3, 1, 2), kind, 1)
    started = time.perf_counter()
    for severity in range(1, 6):
        for batch in torch.from_numpy(pictures).split(2**19 // pictures.shape[1] ** 2):
            corrupt(batch.permute(0, 3, 1, 2).contiguous(), kind, severity).byte().permute(0, 2, 3, 1).contiguous()
    return time.perf_counter() - started


def speed(data, python):
    for folder, side, number in (("gtsrb/test", 32, 500), ("roads/photos", 224, 20)):
        pictures = np.stack([crop_to_square(str(path), side) for path in sorted((data / folder).iterdir())[:number]])
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            np.save(file.name, pictures)
            peer = json.loads(timed(python, PEERS / "imagecorruptions_speed.py", file.name).output)
        own = {kind: own_seconds(pictures, kind) for kind in peer}
        print(f"{number} pictures of {side} pixels: {sum(own.values()):.2f} s against {sum(peer.values()):.2f} s")
        print(
            f"  {sum(peer.values()) / sum(own.values()):.1f}× in all;",
            *(f"{kind} {peer[kind] / own[kind]:.1f}" for kind in own),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds gtsrb/, brands/, listings/ and roads/")
    parser.add_argument(
        "--imagecorruptions", required=True, metavar="PYTHON", help="the interpreter of an environment that has it"
    )
    arguments = parser.parse_args()
    speed(arguments.data, arguments.imagecorruptions)


if __name__ == "__main__":
    main()
