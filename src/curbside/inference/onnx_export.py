"""Building one ONNX graph that computes what `Predictor` does, from a photo's pixels to its probabilities."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper

from curbside.images.decode import FULL_BOX, Box
from curbside.images.framing import BOX_MARGIN, MIN_LOCALISER_BOX_SIDE
from curbside.inference.triage_network import CROP_MARGIN, MIN_BOX_SIDE, OUTPUT_SLICES
from curbside.models.model import LinearHead, Locator, Member, Model
from curbside.models.onnx_builder import GraphBuilder
from curbside.models.runtime import Network
from curbside.models.triage_classes import VIEWS

_FLOAT = TensorProto.FLOAT
_NO_VIEW = [-1]
# A large photo is subsampled before it is resized. Along each axis, at least this many pixels are kept for each output
# pixel, and at least this many in all.
_MIN_PIXELS_PER_OUTPUT, _MIN_PIXELS = 4, 512


def build_export_graph(model: Model, replacements: Mapping[Path, Path]) -> ModelProto:
    """Return a graph from `photo`, as uint8 [height, width, 3], to `probabilities` and `unsure`.

    `replacements` maps the file of a network to another to use in its place, such as a quantised copy.
    """
    g = GraphBuilder()
    crop, view = g.Identity(FULL_BOX), g.Identity(_NO_VIEW)
    if model.locator:
        network = model.locator.network
        box, view = _locate(g, g.network(network.file, _crop_and_resize(g, crop, network.side)), model.locator)
        crop = box if model.locator.crops else crop

    @cache
    def frame(side: int, part: Box) -> str:
        start, end = g.Gather(crop, [0, 1, 0, 1]), g.Gather(crop, [2, 3, 2, 3])
        return _crop_and_resize(g, g.Add(start, g.Mul(g.Sub(end, start), np.array(part, float))), side)

    @cache
    def outputs(network: Network, part: Box) -> str:
        return g.network(replacements.get(network.file, network.file), frame(network.side, part))

    results = [_score_member(g, member, outputs(member.network, tuple(member.box))) for member in model.members]
    probabilities, ood_scores = (g.Concat(*values, axis=0) for values in zip(*results, strict=True))
    # The members of the photo's view vote if there are any, and otherwise the members that have no view.
    member_views = np.array([VIEWS.index(member.view) if member.view else -1 for member in model.members])
    view_has_members = g.ReduceMax(g.Cast(g.Equal(member_views, view), to=TensorProto.INT64))
    weights = g.Cast(g.Equal(member_views, g.Where(g.Equal(view_has_members, 1), view, _NO_VIEW)), to=_FLOAT)
    voters = g.ReduceSum(weights)
    combined = g.Div(g.MatMul(weights, probabilities), voters)
    if model.combine == "vote" and len(model.members) > 1:
        combined = g.Div(g.Add(g.MatMul(weights, g.Hardmax(probabilities)), combined), g.Add(voters, 1.0))
    g.Identity(combined, name="probabilities")

    threshold = g.Where(g.GreaterOrEqual(view, 0), *map(float, model.ood_thresholds))
    unsure = g.Less(g.Div(g.MatMul(weights, ood_scores), voters), threshold)
    if (member := model.make_check_member) and (check := member.make_check):
        features = outputs(member.network, tuple(member.box))
        lead = g.Sub(_max_similarity(g, features, check.others), _max_similarity(g, features, check.known))
        unsure = g.Or(unsure, g.Greater(lead, g.Gather(check.margins, g.ArgMax(combined))))
    g.Identity(unsure, name="unsure")

    graph = g.model(
        {"photo": (TensorProto.UINT8, ["height", "width", 3])},
        {"probabilities": (_FLOAT, [len(model.classes)]), "unsure": (TensorProto.BOOL, [1])},
    )
    helper.set_model_props(
        graph, {"classes": json.dumps(model.classes), "display_names": json.dumps(model.display_names)}
    )
    return graph


def _score_member(g: GraphBuilder, member: Member, outputs: str) -> tuple[str, str]:
    """Return a member's probabilities, as [1, class], and its out-of-distribution score, as [1]."""
    probabilities = g.Softmax(g.Div(_linear(g, outputs, member.head) if member.head else outputs, member.temperature))
    if member.centres is None:
        ood_score = g.ReduceMax(outputs, [1], keepdims=0)
        if member.subtracts_mean_logit:
            ood_score = g.Sub(ood_score, g.ReduceMean(outputs, [1], keepdims=0))
    else:
        ood_score = _max_similarity(g, outputs, member.centres)
    return probabilities if member.order is None else g.Gather(probabilities, member.order, axis=1), ood_score


def _max_similarity(g: GraphBuilder, outputs: str, vectors: np.ndarray) -> str:
    """Return the highest cosine similarity between the whole photo's embedding and any of the unit vectors."""
    return g.ReduceMax(g.MatMul(g.Slice(outputs, [0], [vectors.shape[1]], [1]), vectors.T), [1], keepdims=0)


def _linear(g: GraphBuilder, inputs: str, head: LinearHead) -> str:
    return g.Add(g.MatMul(inputs, head.weight), head.bias)


def _locate(g: GraphBuilder, outputs: str, locator: Locator) -> tuple[str, str]:
    """Return the crop box and the index of the view, or -1 for none, as `apply_locator` computes them."""
    row = g.Reshape(outputs, [-1])
    if not locator.triages:
        start, end = g.Gather(row, [0, 1]), g.Gather(row, [2, 3])
        centre = g.Div(g.Clip(g.Add(start, end), 0.0, 2.0), 2.0)
        half_size = g.Mul(g.Max(g.Sub(end, start), MIN_LOCALISER_BOX_SIDE), 0.5 + BOX_MARGIN)
        crop = g.Clip(g.Concat(g.Sub(centre, half_size), g.Add(centre, half_size), axis=0), 0.0, 1.0)
        return crop, g.Identity(_NO_VIEW)
    heads = {name: g.Slice(row, [columns.start], [columns.stop]) for name, columns in OUTPUT_SLICES.items()}
    heads |= {task: g.Add(heads[task], _linear(g, heads["embedding"], head)) for task, head in locator.refits.items()}
    box = g.Clip(heads["box"], 0.0, 1.0)
    size = g.Sub(g.Gather(box, [2, 3]), g.Gather(box, [0, 1]))
    usable, shorter_side = g.GreaterOrEqual(g.Gather(g.Softmax(heads["usable"]), [0]), 0.5), g.ReduceMin(size)
    with_margin = g.Clip(g.Add(box, g.Mul(g.Concat(g.Neg(size), size, axis=0), CROP_MARGIN)), 0.0, 1.0)
    car_seen = g.Or(usable, g.And(g.Greater(heads["seen"], 0.0), g.Greater(shorter_side, MIN_BOX_SIDE)))
    crop = g.Where(g.And(usable, g.Greater(shorter_side, 0.0)), with_margin, FULL_BOX)
    return crop, g.Where(car_seen, g.ArgMax(heads["view"]), _NO_VIEW)


def _crop_and_resize(g: GraphBuilder, box: str, side: int) -> str:
    """Return a box of the photo as uint8 [1, side, side, 3].

    ONNX's Resize can't crop and antialias as Pillow does, so each axis is resampled by a matrix product.
    """
    rows, row_weights = _bicubic_weights(g, g.Gather(g.Shape("photo"), 0), g.Gather(box, 1), g.Gather(box, 3), side)
    columns, column_weights = _bicubic_weights(
        g, g.Gather(g.Shape("photo"), 1), g.Gather(box, 0), g.Gather(box, 2), side
    )
    planes = g.Cast(g.Transpose(g.Gather(g.Gather("photo", rows), columns, axis=1), perm=[2, 0, 1]), to=_FLOAT)
    for weights in (column_weights, row_weights):  # Pillow rounds to bytes after each axis.
        planes = g.Transpose(g.Clip(g.Floor(g.Add(g.MatMul(planes, weights), 0.5)), 0.0, 255.0), perm=[0, 2, 1])
    return g.Cast(g.Unsqueeze(g.Transpose(planes, perm=[1, 2, 0]), [0]), to=TensorProto.UINT8)


def _bicubic_weights(g: GraphBuilder, length: str, start: str, end: str, side: int) -> tuple[str, str]:
    """Return the indices of the pixels that are read along one axis, and their weights, as [pixel, side]."""
    length = g.Cast(length, to=_FLOAT)
    start, end = g.Mul(start, length), g.Mul(end, length)
    step = g.Div(g.Sub(end, start), float(side))
    filter_scale = g.Max(g.Abs(step), 1.0)
    first = g.Max(g.Floor(g.Sub(g.Min(start, end), g.Mul(filter_scale, 2.0))), 0.0)
    last = g.Min(g.Add(g.Max(start, end), g.Mul(filter_scale, 2.0)), length)
    stride = g.Max(g.Floor(g.Div(filter_scale, float(max(_MIN_PIXELS_PER_OUTPUT, _MIN_PIXELS / side)))), 1.0)
    pixels = g.Range(first, last, stride)
    centres = g.Add(start, g.Mul(step, np.arange(side) + 0.5))
    distances = g.Abs(g.Div(g.Sub(g.Unsqueeze(g.Add(pixels, 0.5), [1]), centres), filter_scale))
    # This is the cubic convolution kernel with a = -0.5, which has one polynomial up to distance 1 and another up to 2.
    inner = g.Add(g.Mul(g.Mul(g.Sub(g.Mul(distances, 1.5), 2.5), distances), distances), 1.0)
    remaining = g.Max(g.Sub(2.0, distances), 0.0)
    outer = g.Mul(g.Mul(g.Sub(1.0, distances), g.Mul(remaining, remaining)), 0.5)
    weights = g.Where(g.Less(distances, 1.0), inner, outer)
    return g.Cast(pixels, to=TensorProto.INT64), g.Div(weights, g.ReduceSum(weights, [0]))
