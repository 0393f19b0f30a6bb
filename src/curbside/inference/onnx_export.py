"""A model's four steps as one graph, from a photo's pixels to its probabilities."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper

from curbside.images.decode import FULL_BOX, Box
from curbside.images.framing import BOX_MARGIN, SMALLEST_BOX
from curbside.inference.triage_network import CROP_MARGIN, MIN_BOX_SIDE, OUTPUT_SLICES
from curbside.models.model import LinearHead, Locator, Member, Model
from curbside.models.onnx_builder import GraphBuilder
from curbside.models.runtime import Network
from curbside.models.triage_classes import VIEWS

_FLOAT = TensorProto.FLOAT
# A large photo is read sparsely, but along each axis never under this many pixels for one of the frame, or in all.
_PIXELS_PER_STEP, _FEWEST_PIXELS = 4, 512


def build_export_graph(model: Model, replacements: Mapping[Path, Path]) -> ModelProto:
    """`replacements` are other files for its networks, such as quantised ones."""
    g = GraphBuilder()
    crop, view = g.Identity(FULL_BOX), g.Identity([-1])
    if model.locator:
        network = model.locator.network
        found, view = _located(g, g.network(network.file, _frame(g, "photo", crop, network.side)), model.locator)
        crop = found if model.locator.crops else crop

    @cache
    def frames(side: int, part: Box) -> str:
        corner, far = g.Gather(crop, [0, 1, 0, 1]), g.Gather(crop, [2, 3, 2, 3])
        return _frame(g, "photo", g.Add(corner, g.Mul(g.Sub(far, corner), np.array(part, float))), side)

    @cache
    def outputs(network: Network, part: Box) -> str:
        return g.network(replacements.get(network.file, network.file), frames(network.side, part))

    answers = [_answer(g, member, outputs(member.network, tuple(member.box))) for member in model.members]
    probabilities, familiarity = (g.Concat(*parts, axis=0) for parts in zip(*answers, strict=True))
    own_views = np.array([VIEWS.index(member.view) if member.view else -1 for member in model.members])
    covered = g.ReduceMax(g.Cast(g.Equal(own_views, view), to=TensorProto.INT64))
    say = g.Cast(g.Equal(own_views, g.Where(g.Equal(covered, 1), view, [-1])), to=_FLOAT)
    voters = g.ReduceSum(say)
    mean = g.Div(g.MatMul(say, probabilities), voters)
    if model.combine == "vote" and len(model.members) > 1:
        mean = g.Div(g.Add(g.MatMul(say, g.Hardmax(probabilities)), mean), g.Add(voters, 1.0))
    g.Identity(mean, name="probabilities")
    least = g.Where(g.GreaterOrEqual(view, 0), *map(float, model.ood_thresholds))
    unsure = g.Less(g.Div(g.MatMul(say, familiarity), voters), least)
    if (checker := model.make_check_member) and (check := checker.make_check):
        features = outputs(checker.network, tuple(checker.box))
        lead = g.Sub(_best_similarity(g, features, check.others), _best_similarity(g, features, check.known))
        unsure = g.Or(unsure, g.Greater(lead, g.Gather(check.margins, g.ArgMax(mean))))
    g.Identity(unsure, name="unsure")
    whole = g.model(
        {"photo": (TensorProto.UINT8, ["height", "width", 3])},
        {"probabilities": (_FLOAT, [len(model.classes)]), "unsure": (TensorProto.BOOL, [1])},
    )
    helper.set_model_props(
        whole, {"classes": json.dumps(model.classes), "display_names": json.dumps(model.display_names)}
    )
    return whole


def _answer(g: GraphBuilder, member: Member, outputs: str) -> tuple[str, str]:
    """[1, classes] and [1]"""
    probabilities = g.Softmax(g.Div(_linear(g, outputs, member.head) if member.head else outputs, member.temperature))
    if member.centres is None:
        familiarity = g.ReduceMax(outputs, [1], keepdims=0)
        if member.subtracts_mean_logit:
            familiarity = g.Sub(familiarity, g.ReduceMean(outputs, [1], keepdims=0))
    else:
        familiarity = _best_similarity(g, outputs, member.centres)
    return probabilities if member.order is None else g.Gather(probabilities, member.order, axis=1), familiarity


def _best_similarity(g: GraphBuilder, outputs: str, vectors: np.ndarray) -> str:
    return g.ReduceMax(g.MatMul(g.Slice(outputs, [0], [vectors.shape[1]], [1]), vectors.T), [1], keepdims=0)


def _linear(g: GraphBuilder, inputs: str, head: LinearHead) -> str:
    return g.Add(g.MatMul(inputs, head.weight), head.bias)


def _located(g: GraphBuilder, outputs: str, locator: Locator) -> tuple[str, str]:
    """The crop, and the view's number or -1: what `triage.network.with_location` finds."""
    row = g.Reshape(outputs, [-1])
    if not locator.triages:
        near, far = g.Gather(row, [0, 1]), g.Gather(row, [2, 3])
        centre = g.Div(g.Clip(g.Add(near, far), 0.0, 2.0), 2.0)
        reach = g.Mul(g.Max(g.Sub(far, near), SMALLEST_BOX), 0.5 + BOX_MARGIN)
        return g.Clip(g.Concat(g.Sub(centre, reach), g.Add(centre, reach), axis=0), 0.0, 1.0), g.Identity([-1])
    parts = {name: g.Slice(row, [own.start], [own.stop]) for name, own in OUTPUT_SLICES.items()}
    parts |= {task: g.Add(parts[task], _linear(g, parts["embedding"], head)) for task, head in locator.refits.items()}
    box = g.Clip(parts["box"], 0.0, 1.0)
    size = g.Sub(g.Gather(box, [2, 3]), g.Gather(box, [0, 1]))
    usable, narrowest = g.GreaterOrEqual(g.Gather(g.Softmax(parts["usable"]), [0]), 0.5), g.ReduceMin(size)
    widened = g.Clip(g.Add(box, g.Mul(g.Concat(g.Neg(size), size, axis=0), CROP_MARGIN)), 0.0, 1.0)
    seen = g.Or(usable, g.And(g.Greater(parts["seen"], 0.0), g.Greater(narrowest, MIN_BOX_SIDE)))
    crop = g.Where(g.And(usable, g.Greater(narrowest, 0.0)), widened, FULL_BOX)
    return crop, g.Where(seen, g.ArgMax(parts["view"]), [-1])


def _frame(g: GraphBuilder, photo: str, box: str, side: int) -> str:
    """uint8 [1, side, side, 3]. ONNX's Resize can't crop and antialias as Pillow does, so this spells it out."""
    down, row_weights = _taps(g, g.Gather(g.Shape(photo), 0), g.Gather(box, 1), g.Gather(box, 3), side)
    across, column_weights = _taps(g, g.Gather(g.Shape(photo), 1), g.Gather(box, 0), g.Gather(box, 2), side)
    planes = g.Cast(g.Transpose(g.Gather(g.Gather(photo, down), across, axis=1), perm=[2, 0, 1]), to=_FLOAT)
    for weights in (column_weights, row_weights):  # rounding after each
        planes = g.Transpose(g.Clip(g.Floor(g.Add(g.MatMul(planes, weights), 0.5)), 0.0, 255.0), perm=[0, 2, 1])
    return g.Cast(g.Unsqueeze(g.Transpose(planes, perm=[1, 2, 0]), [0]), to=TensorProto.UINT8)


def _taps(g: GraphBuilder, length: str, start: str, end: str, side: int) -> tuple[str, str]:
    """Along one axis: the pixels that are read, and [pixel, side], their bicubic weights in the frame."""
    length = g.Cast(length, to=_FLOAT)
    start, end = g.Mul(start, length), g.Mul(end, length)
    step = g.Div(g.Sub(end, start), float(side))
    reach = g.Max(g.Abs(step), 1.0)
    first = g.Max(g.Floor(g.Sub(g.Min(start, end), g.Mul(reach, 2.0))), 0.0)
    last = g.Min(g.Add(g.Max(start, end), g.Mul(reach, 2.0)), length)
    stride = g.Max(g.Floor(g.Div(reach, float(max(_PIXELS_PER_STEP, _FEWEST_PIXELS / side)))), 1.0)
    pixels = g.Range(first, last, stride)
    centres = g.Add(start, g.Mul(step, np.arange(side) + 0.5))
    gaps = g.Abs(g.Div(g.Sub(g.Unsqueeze(g.Add(pixels, 0.5), [1]), centres), reach))
    inner = g.Add(g.Mul(g.Mul(g.Sub(g.Mul(gaps, 1.5), 2.5), gaps), gaps), 1.0)
    beyond = g.Max(g.Sub(2.0, gaps), 0.0)
    weights = g.Where(g.Less(gaps, 1.0), inner, g.Mul(g.Mul(g.Sub(1.0, gaps), g.Mul(beyond, beyond)), 0.5))
    return g.Cast(pixels, to=TensorProto.INT64), g.Div(weights, g.ReduceSum(weights, [0]))
