"""Step 2 of rebuilding the triage model: train the small network on the lessons, calibrate it, and write it.

Usage: train.py DATA WORK [EPOCHS]. It replaces the package's triage.onnx. Test listings are never loaded.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import torch
from PIL import Image
from torch.nn import functional

from curbside import ConsoleProgress
from curbside.images.framing import crop_to_square
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.triage_network import FILE, SIDE
from curbside.listings.geometry import area, overlap
from curbside.models.device import fastest_precision
from curbside.models.torch_export import export_onnx
from curbside.models.triage_classes import USABILITY_CLASSES, VIEWS
from curbside.storage import atomic_write
from curbside.training.job import fit_temperature

import drawn
from distort import distort
from student import Shipped, Student

BATCH = 32
DRAWN_EACH, DRAWN_WEIGHT = 500, 0.12
BFLOAT16 = fastest_precision(torch.device("cpu")) == torch.bfloat16
progress = ConsoleProgress()


def real_examples(lessons, work):
    """Frames, kinds, views, boxes, whether a car's outside is seen, and how often to draw each."""
    kinds, views, found = (lessons[name].to_numpy() for name in ("kinds", "views", "box"))
    outside = (found[:, 4] > 0.85) | (~np.isnan(found[:, 4]) & (kinds[:, 0] > 0.5))
    # DETR also draws a box around all of an engine bay or a boot.
    outside &= (kinds[:, 1] < 0.3) & ((area(found[:, :4]) < 0.92) | (kinds[:, 0] > 0.3))
    # The teacher's views of close-ups are guesses, so they count for less.
    views = views * (outside * (0.25 + 0.75 * kinds[:, 0]))[:, None]
    boxes = np.where(outside[:, None], found[:, :4], [0, 0, 1, 1])
    weights = np.where(lessons["listing"].is_null(), 0.7, 1.0) * (1.6 - 0.6 * kinds[:, 0])
    return [FeatureCache(work, progress).frames(lessons, drawn.SIDE)[:], kinds, views, boxes, outside, weights]


def drawn_examples(data, frames, kinds, boxes, paths):
    random, cars = np.random.default_rng(0), np.flatnonzero((kinds[:, 0] > 0.8) & (boxes[:, 2] - boxes[:, 0] < 0.97))
    roads = pl.read_csv(data / "roads/labels.csv").filter(road="clear")["path"].to_list()
    roomy = cars[boxes[cars, 1] > 0.3]

    def scenery():
        if random.random() < 0.5:
            at, left = random.choice(roomy), random.uniform(0, 0.5)
            return crop_to_square(paths[int(at)], drawn.SIDE, (left, 0, left + 0.5, boxes[at, 1]))
        left, top = random.uniform(0, 0.3, 2)
        return crop_to_square(
            str(data / "roads" / random.choice(roads)), drawn.SIDE, (left, top, left + 0.7, top + 0.7)
        )

    rows = []
    for _ in range(DRAWN_EACH):
        car, inside = random.choice(cars), random.choice(np.flatnonzero(kinds[:, 1] > 0.8))
        pictures = {
            "paperwork": drawn.paperwork(random, Image.fromarray(frames[inside])),
            "logo or placeholder": drawn.placeholder(random),
            "car under a tarp": drawn.tarp(random, Image.fromarray(frames[car]), boxes[car]),
            "no car": scenery(),
        }
        for kind, picture in pictures.items():
            rows.append(
                (
                    np.asarray(picture),
                    np.eye(len(USABILITY_CLASSES))[USABILITY_CLASSES.index(kind)],
                    np.zeros(len(VIEWS)),
                    (0, 0, 1, 1),
                    False,
                    DRAWN_WEIGHT,
                )
            )
    return [np.stack(column) for column in zip(*rows, strict=True)]


def loss_of(logits, predicted, kinds, views, boxes, outside):
    kind_logits, view_logits, seen = logits.split([len(USABILITY_CLASSES), len(VIEWS), 1], 1)
    return (
        functional.cross_entropy(kind_logits, kinds, label_smoothing=0.03)
        + functional.cross_entropy(view_logits, views)
        + 0.3 * functional.binary_cross_entropy_with_logits(seen[:, 0], outside)
        + 4 * ((predicted - boxes).abs().sum(1) * outside * (0.3 + 0.7 * kinds[:, 0])).mean()
    )


def validate(student, lessons, work):
    """The calibration of each logit, after reporting the scores on the labels as given."""
    with torch.inference_mode():
        frames = torch.from_numpy(FeatureCache(work, progress).frames(lessons, SIDE)[:])
        rows = torch.cat([Shipped(student.eval(), 1)(some) for some in frames.split(BATCH)]).numpy()
    kinds, views, _, boxes, _ = np.split(rows, np.cumsum([len(USABILITY_CLASSES), len(VIEWS), 1, 4]), 1)
    usable = (lessons["given"] == "usable").to_numpy()
    either = np.stack([np.logaddexp.reduce(kinds[:, 1:], 1), kinds[:, 0]], 1)
    view = lessons["view"].filter(usable).replace_strict(VIEWS, range(len(VIEWS))).to_numpy()
    fit = np.nanmean(overlap(boxes, lessons["box"].to_numpy()[:, :4])[usable])
    progress.note(
        f"usable {(either.argmax(1) == usable).mean():.1%}, view {(views[usable].argmax(1) == view).mean():.1%}, "
        f"IoU with DETR {fit:.3f}"
    )
    temperatures = fit_temperature(either, usable.astype(int))[0], fit_temperature(views[usable], view)[0], 1
    return torch.tensor(1 / np.repeat(temperatures, [len(USABILITY_CLASSES), len(VIEWS), 1]), dtype=torch.float32)


def write_in_half_precision(source, target):
    """Store the weights as float16, which halves the file; the graph casts them back."""
    model = onnx.load(source)
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT and np.prod(weight.dims) > 1000:
            name = weight.name
            weight.CopyFrom(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight).astype(np.float16), f"{name}.half")
            )
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT))
    with atomic_write(target) as draft:  # a new file, since saved models may be hard links to the old one
        draft.write_bytes(model.SerializeToString())


def main(data, work, epochs):
    torch.manual_seed(0)
    lessons = pl.read_parquet(work / "lessons.parquet")
    train, validation = lessons.filter(split="train"), lessons.filter(split="validation")
    real = real_examples(train, work)
    columns = zip(real, drawn_examples(data, real[0], real[1], real[3], train["path"]), strict=True)
    frames, *targets, weights = (torch.from_numpy(np.concatenate(parts)) for parts in columns)
    targets = [column.float() for column in targets]
    student = Student().to(memory_format=torch.channels_last)
    pretrained = [*student.middle.parameters(), *student.late.parameters()]
    new = [
        weight
        for weight in student.parameters()
        if weight.requires_grad and all(weight is not other for other in pretrained)
    ]
    optimiser = torch.optim.AdamW([{"params": pretrained}, {"params": new}], weight_decay=0.05, fused=True)
    steps = len(train) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [6e-4, 2e-3], epochs * steps, pct_start=0.08, cycle_momentum=False
    )
    for epoch in range(epochs):
        student.train()
        for step, chosen in enumerate(torch.multinomial(weights, steps * BATCH, True).view(steps, BATCH)):
            kinds, views, boxes, outside = (column[chosen] for column in targets)
            pixels, kinds, views, boxes = distort(frames[chosen], kinds, views, boxes, outside)
            with torch.autocast("cpu", torch.bfloat16, enabled=BFLOAT16):
                logits, predicted, _ = student(pixels.contiguous(memory_format=torch.channels_last))
            loss_of(logits, predicted, kinds, views, boxes, outside).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            progress.advance("Training", epoch * steps + step + 1, epochs * steps)
        if epoch % 4 == 0:
            validate(student, validation, work)
    torch.save(student.state_dict(), work / "student.pt")
    export_onnx(Shipped(student, validate(student, validation, work)), SIDE, 1, work / "triage.onnx")
    write_in_half_precision(work / "triage.onnx", FILE)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 44)
