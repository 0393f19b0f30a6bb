"""Measure a SigLIP checkpoint for `curbside.models.siglip_profile`, on training photos of cars, roads and signs.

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
from curbside.models.siglip_profile import profile_file
from curbside.progress import SILENT
from curbside.settings import DEFAULT_BACKBONE

PHOTOS_PER_TABLE = {"brands/train.csv": 16, "listings/labels.csv": 8, "roads/labels.csv": 4, "gtsrb/train.csv": 4}
MIN_SINK_ATTENTION = 3  # A border position is kept if, in some block, it draws this multiple of the mean attention.


def main(data, name=DEFAULT_BACKBONE):
    folder, data = download_model(name, "its path", SILENT), Path(data)
    paths = [
        (data / table).parent / path
        for table, number in PHOTOS_PER_TABLE.items()
        for path in pl.read_csv(data / table, infer_schema=False)["path"].sample(number, seed=0)
    ]
    network = SiglipModel.from_pretrained(folder, attn_implementation="eager").vision_model
    side, patch = network.config.image_size, network.config.patch_size
    statistics, attention = {}, []

    def measure(name, tokens):
        tokens = tokens.flatten(0, 1)
        centre = tokens.mean(0)
        statistics[name] = torch.stack([centre, (tokens - centre).abs().quantile(0.999, dim=0)]).half().numpy()

    for name, layer in network.named_modules():
        if "layer_norm" in name:
            layer.register_forward_hook(lambda _, __, tokens, name=name: measure(name, tokens))
        elif name.endswith("self_attn"):
            layer.register_forward_hook(lambda _, __, output: attention.append(output[1].mean((0, 1, 2))))
    frames = torch.from_numpy(np.stack([crop_to_square(str(path), side) for path in paths]))
    with torch.inference_mode():
        network(frames.permute(0, 3, 1, 2) / 127.5 - 1)
    across = side // patch
    inner = [row * across + column for row, column in product(range(1, across - 1), repeat=2)]
    sinks = np.flatnonzero(torch.stack(attention).amax(0) > MIN_SINK_ATTENTION / across**2)
    reduced = np.array([side - 2 * patch, patch, *np.setdiff1d(sinks, inner), *inner])
    profile_file(folder).write_bytes(save(statistics | {"lean": reduced}))


if __name__ == "__main__":
    main(*sys.argv[1:])
