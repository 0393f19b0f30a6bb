"""Measure what `curbside.models.profile` keeps of a SigLIP checkpoint, on training photos of cars, roads and signs.

Usage: profile_siglip.py DATA [NAME]
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import torch
from safetensors.numpy import save
from transformers import SiglipModel

from curbside.images.framing import crop_to_square
from curbside.models.hub import download_model
from curbside.models.profile import profile_file
from curbside.progress import SILENT
from curbside.settings import DEFAULT_BACKBONE

PHOTOS = {"brands/train.csv": 16, "listings/labels.csv": 8, "roads/labels.csv": 4, "gtsrb/train.csv": 4}
SHARES_OF_ATTENTION = 3  # that a place must draw in some block, to be kept


def main(data, name=DEFAULT_BACKBONE):
    folder, data = download_model(name, "its path", SILENT), Path(data)
    paths = [
        (data / table).parent / path
        for table, number in PHOTOS.items()
        for path in pl.read_csv(data / table, infer_schema=False)["path"].sample(number, seed=0)
    ]
    network = SiglipModel.from_pretrained(folder, attn_implementation="eager").vision_model
    side, patch, measured, attention = network.config.image_size, network.config.patch_size, {}, []

    def measure(name, tokens):
        centre = (tokens := tokens.flatten(0, 1)).mean(0)
        measured[name] = torch.stack([centre, (tokens - centre).abs().quantile(0.999, dim=0)]).half().numpy()

    for name, layer in network.named_modules():
        if "layer_norm" in name:
            layer.register_forward_hook(lambda _, __, tokens, name=name: measure(name, tokens))
        elif name.endswith("self_attn"):
            layer.register_forward_hook(lambda _, __, output: attention.append(output[1].mean((0, 1, 2))))
    with torch.inference_mode():
        network(
            torch.from_numpy(np.stack([crop_to_square(str(path), side) for path in paths])).permute(0, 3, 1, 2) / 127.5
            - 1
        )
    across = side // patch
    inner = [row * across + column for row, column in product(range(1, across - 1), repeat=2)]
    attended = np.flatnonzero(torch.stack(attention).amax(0) > SHARES_OF_ATTENTION / across**2)
    lean = np.array([side - 2 * patch, patch, *np.setdiff1d(attended, inner), *inner])
    profile_file(folder).write_bytes(save(measured | {"lean": lean}))


if __name__ == "__main__":
    main(*sys.argv[1:])
