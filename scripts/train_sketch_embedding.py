"""Train the network that proposes altered copies, and write its weights into the package.

Usage: PYTHONPATH=benchmarks python scripts/train_sketch_embedding.py DATA. It takes about ten minutes on one core.
It sees only the development sets of benchmarks/altered_copies.py, and learns from no labels.
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import torch
from alterations import ALTERATIONS, augmented, cropped_and_rotated
from photo_sets import development_sets
from PIL import Image
from safetensors.numpy import save_file
from torch.nn import functional

from curbside.images.signature import SIGNATURE_SIDE
from curbside.images.sketch_embedding import WEIGHTS_FILE, forward, standardise_sketches

WIDTHS = [SIGNATURE_SIDE**2, 512, 256, 48]
ORIGINALS, COPIES_OF_EACH = 130_000, 3
STEPS, BATCH, TEMPERATURE = 12_000, 768, 0.05


def to_sketch(image):
    """Return an image's 16×16 greyscale sketch, as a signature holds it."""
    return np.asarray(
        image.resize((SIGNATURE_SIDE, SIGNATURE_SIDE), Image.Resampling.BILINEAR).convert("L"), np.float32
    )


def load_thumbnail(path):
    with Image.open(path) as image:
        image.thumbnail((96, 96))
        return image.convert("RGB")


def make_training_sketches(data, rng):
    """Return [original, version, row, column] sketches, where version 0 is unaltered, and each original's subject.

    The originals are random crops of the photos, so that a photo gives many.
    """
    photos = pl.concat(photos.with_columns(weight=len(photos) ** -0.5) for photos in development_sets(data).values())
    images = [load_thumbnail(path) for path in photos["path"]]
    sampled = np.sort(rng.choice(len(photos), ORIGINALS, p=photos["weight"] / photos["weight"].sum()))
    alterations, rows = [*ALTERATIONS, cropped_and_rotated, augmented], []
    for image in (images[index] for index in sampled):
        margins = rng.uniform(0, rng.choice([0.02, 0.3]), 4) * np.tile(image.size, 2)
        image = image.crop(tuple(round(edge) for edge in (*margins[:2], *(image.size - margins[2:]))))
        copies = [alteration(image, rng) for alteration in rng.choice(alterations, COPIES_OF_EACH)]
        rows.append([to_sketch(version) for version in (image, *copies)])
    return np.array(rows), photos["subject"].rank("dense").cast(pl.Int32).to_numpy()[sampled]


def train(versions, subjects, rng):
    """Train the perceptron with a contrastive (InfoNCE) loss, and return its weights as float16 arrays."""
    inputs = torch.from_numpy(
        standardise_sketches(versions.reshape(-1, SIGNATURE_SIDE, SIGNATURE_SIDE)).reshape(versions.shape)
    )
    layers = torch.nn.ModuleList(torch.nn.Linear(*widths) for widths in pairwise(WIDTHS))
    weights = dict(layers.named_parameters())
    optimiser = torch.optim.AdamW(layers.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=STEPS, pct_start=0.05)
    for step in range(STEPS):
        # The rows are in the order of their sets, so a batch from one stretch of them holds photos that look alike.
        rows = (rng.integers(len(inputs)) + rng.choice(len(inputs) // 2, BATCH, replace=False)) % len(inputs)
        batch = inputs[rows[:, None], [0, rng.integers(COPIES_OF_EACH) + 1]]
        # A pair that is flipped, transposed or inverted is another pair, which delays overfitting.
        for change in (lambda pairs: pairs.flip(2), lambda pairs: pairs.mT, torch.neg):
            batch = change(batch) if rng.random() < 0.2 else batch
        with torch.autocast("cpu", torch.bfloat16):
            outputs = forward(batch.flatten(0, 1), batch.flatten(0, 1).flip(2), weights)
        originals, copies = functional.normalize(outputs.float()).unflatten(0, (BATCH, 2)).unbind(1)
        # Another frame of the same sign is no copy, but nor is it an example of a different photo.
        related = torch.from_numpy(subjects[rows, None] == subjects[rows]).fill_diagonal_(False)
        logits = (copies @ originals.T / TEMPERATURE).masked_fill(related, -torch.inf)
        loss = functional.cross_entropy(logits, torch.arange(BATCH))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 500 == 0:
            sys.stderr.write(f"Step {step}: loss {loss.item():.3f}\n")
    return {name: weight.detach().half().numpy() for name, weight in weights.items()}


if __name__ == "__main__":
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    save_file(train(*make_training_sketches(Path(sys.argv[1]), rng), rng), WEIGHTS_FILE)
