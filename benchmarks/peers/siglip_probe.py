"""The plain probe: logistic regression on SigLIP-B/16 features, in torch bfloat16.

Usage: siglip_probe.py BRANDS_FOLDER. Prints the test accuracy.
"""

import csv
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import SiglipVisionModel


@torch.inference_mode()
def embed(network, table):
    rows, features = list(csv.DictReader(table.open())), []
    for start in range(0, len(rows), 16):
        photos = [Image.open(table.parent / row["path"]).convert("RGB") for row in rows[start : start + 16]]
        pixels = torch.from_numpy(np.stack([photo.resize((224, 224)) for photo in photos]))
        features.append(network((pixels.permute(0, 3, 1, 2) / 127.5 - 1).bfloat16()).pooler_output.float())
    return torch.cat(features).numpy(), [row["brand"] for row in rows]


def main(folder):
    network = SiglipVisionModel.from_pretrained("google/siglip-base-patch16-224", dtype=torch.bfloat16)
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    print(probe.fit(*embed(network, folder / "train.csv")).score(*embed(network, folder / "test.csv")))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
