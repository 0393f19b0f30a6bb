"""Step 2 of rebuilding the triage model: train the small network on the teachers' labels, calibrate and export it.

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
from curbside.listings.geometry import box_area, box_iou
from curbside.models.device import fastest_precision
from curbside.models.torch_export import export_onnx
from curbside.models.triage_classes import INPUT_SIDE, NETWORK_FILE, USABILITY_CLASSES, VIEWS
from curbside.storage import atomic_write
from curbside.training.calibration import fit_temperature

import drawn
from distort import distort
from student import ExportedStudent, Student

BATCH = 32
DRAWN_EACH, DRAWN_WEIGHT = 500, 0.12
BFLOAT16 = fastest_precision(torch.device("cpu")) == torch.bfloat16
progress = ConsoleProgress()


def real_examples(labels, work):
    """Return arrays of frames, usability targets, view targets, boxes, exterior masks and sampling weights."""
    usability, views, detections = (labels[name].to_numpy() for name in ("kinds", "views", "box"))
    shows_exterior = (detections[:, 4] > 0.85) | (~np.isnan(detections[:, 4]) & (usability[:, 0] > 0.5))
    # DETR also draws a box around all of an engine bay or a boot.
    shows_exterior &= (usability[:, 1] < 0.3) & ((box_area(detections[:, :4]) < 0.92) | (usability[:, 0] > 0.3))
    # The teacher's views of close-ups are guesses, so they count for less.
    views = views * (shows_exterior * (0.25 + 0.75 * usability[:, 0]))[:, None]
    boxes = np.where(shows_exterior[:, None], detections[:, :4], [0, 0, 1, 1])
    weights = np.where(labels["listing"].is_null(), 0.7, 1.0) * (1.6 - 0.6 * usability[:, 0])
    return [
        FeatureCache(work, progress).frames(labels, drawn.SIDE)[:],
        usability,
        views,
        boxes,
        shows_exterior,
        weights,
    ]


def drawn_examples(data, frames, usability, boxes, paths):
    """Return synthetic examples of the four reasons that real photos lack, in the arrays of `real_examples`."""
    rng, cars = np.random.default_rng(0), np.flatnonzero((usability[:, 0] > 0.8) & (boxes[:, 2] - boxes[:, 0] < 0.97))
    roads = pl.read_csv(data / "roads/labels.csv").filter(road="clear")["path"].to_list()
    with_sky = cars[boxes[cars, 1] > 0.3]

    def crop_scenery():
        if rng.random() < 0.5:
            row, left = rng.choice(with_sky), rng.uniform(0, 0.5)
            return crop_to_square(paths[int(row)], drawn.SIDE, (left, 0, left + 0.5, boxes[row, 1]))
        left, top = rng.uniform(0, 0.3, 2)
        return crop_to_square(str(data / "roads" / rng.choice(roads)), drawn.SIDE, (left, top, left + 0.7, top + 0.7))

    rows = []
    for _ in range(DRAWN_EACH):
        car, interior = rng.choice(cars), rng.choice(np.flatnonzero(usability[:, 1] > 0.8))
        images = {
            "paperwork": drawn.draw_paperwork(rng, Image.fromarray(frames[interior])),
            "logo or placeholder": drawn.draw_placeholder(rng),
            "car under a tarp": drawn.draw_tarp(rng, Image.fromarray(frames[car]), boxes[car]),
            "no car": crop_scenery(),
        }
        for reason, image in images.items():
            rows.append(
                (
                    np.asarray(image),
                    np.eye(len(USABILITY_CLASSES))[USABILITY_CLASSES.index(reason)],
                    np.zeros(len(VIEWS)),
                    (0, 0, 1, 1),
                    False,
                    DRAWN_WEIGHT,
                )
            )
    return [np.stack(column) for column in zip(*rows, strict=True)]


def compute_loss(logits, predicted, usability, views, boxes, shows_exterior):
    """Return the weighted sum of the losses for usability, view, whether an exterior is seen, and the box."""
    usability_logits, view_logits, seen = logits.split([len(USABILITY_CLASSES), len(VIEWS), 1], 1)
    return (
        functional.cross_entropy(usability_logits, usability, label_smoothing=0.03)
        + functional.cross_entropy(view_logits, views)
        + 0.3 * functional.binary_cross_entropy_with_logits(seen[:, 0], shows_exterior)
        + 4 * ((predicted - boxes).abs().sum(1) * shows_exterior * (0.3 + 0.7 * usability[:, 0])).mean()
    )


def validate(student, labels, work):
    """Report the scores against the published labels, and return the inverse temperature for each logit."""
    with torch.inference_mode():
        frames = torch.from_numpy(FeatureCache(work, progress).frames(labels, INPUT_SIDE)[:])
        rows = torch.cat([ExportedStudent(student.eval(), 1)(batch) for batch in frames.split(BATCH)]).numpy()
    usability, views, _, boxes, _ = np.split(rows, np.cumsum([len(USABILITY_CLASSES), len(VIEWS), 1, 4]), 1)
    usable = (labels["given"] == "usable").to_numpy()
    binary_logits = np.stack([np.logaddexp.reduce(usability[:, 1:], 1), usability[:, 0]], 1)
    view = labels["view"].filter(usable).replace_strict(VIEWS, range(len(VIEWS))).to_numpy()
    mean_iou = np.nanmean(box_iou(boxes, labels["box"].to_numpy()[:, :4])[usable])
    usable_accuracy = (binary_logits.argmax(1) == usable).mean()
    view_accuracy = (views[usable].argmax(1) == view).mean()
    progress.note(f"usable {usable_accuracy:.1%}, view {view_accuracy:.1%}, IoU with DETR {mean_iou:.3f}")
    temperatures = fit_temperature(binary_logits, usable.astype(int))[0], fit_temperature(views[usable], view)[0], 1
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
    with atomic_write(target) as draft:  # Saved models may be hard links to the old file, so it is replaced.
        draft.write_bytes(model.SerializeToString())


def main(data, work, epochs):
    torch.manual_seed(0)
    labels = pl.read_parquet(work / "teacher_labels.parquet")
    train, validation = labels.filter(split="train"), labels.filter(split="validation")
    real = real_examples(train, work)
    columns = zip(real, drawn_examples(data, real[0], real[1], real[3], train["path"]), strict=True)
    frames, *targets, weights = (torch.from_numpy(np.concatenate(arrays)) for arrays in columns)
    targets = [column.float() for column in targets]
    student = Student().to(memory_format=torch.channels_last)
    pretrained = [*student.middle.parameters(), *student.late.parameters()]
    new_parameters = [
        weight
        for weight in student.parameters()
        if weight.requires_grad and all(weight is not other for other in pretrained)
    ]
    optimiser = torch.optim.AdamW([{"params": pretrained}, {"params": new_parameters}], weight_decay=0.05, fused=True)
    steps = len(train) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [6e-4, 2e-3], epochs * steps, pct_start=0.08, cycle_momentum=False
    )
    for epoch in range(epochs):
        student.train()
        for step, rows in enumerate(torch.multinomial(weights, steps * BATCH, True).view(steps, BATCH)):
            usability, views, boxes, shows_exterior = (column[rows] for column in targets)
            pixels, usability, views, boxes = distort(frames[rows], usability, views, boxes, shows_exterior)
            with torch.autocast("cpu", torch.bfloat16, enabled=BFLOAT16):
                logits, predicted, _ = student(pixels.contiguous(memory_format=torch.channels_last))
            compute_loss(logits, predicted, usability, views, boxes, shows_exterior).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            progress.advance("Training", epoch * steps + step + 1, epochs * steps)
        if epoch % 4 == 0:
            validate(student, validation, work)
    torch.save(student.state_dict(), work / "student.pt")
    export_onnx(ExportedStudent(student, validate(student, validation, work)), INPUT_SIDE, 1, work / "triage.onnx")
    write_in_half_precision(work / "triage.onnx", NETWORK_FILE)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 44)
