"""SigLIP's two halves as int8 graphs, built straight from its weights.

Against tracing it in torch, this starts ten seconds sooner and runs nearly twice as fast. `tests/models/test_siglip.py`
holds it to the features that transformers computes.
"""

import math
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto
from safetensors import safe_open
from tokenizers import Tokenizer

from curbside.models.cells import cell_block, cell_weights
from curbside.models.checkpoint import Checkpoint
from curbside.models.onnx_builder import GraphBuilder
from curbside.models.profile import Profile
from curbside.models.runtime import compiled, openvino_core

# Of a config.json, which leaves out what has its usual value.
_USUAL = {"num_hidden_layers": 12, "num_attention_heads": 12, "layer_norm_eps": 1e-6}
_PLACES = "embeddings.position_embedding.weight"
# GELU never goes under -0.17, so a few levels below zero serve, as long as a level is no finer than this.
_GELU_ZERO, _GELU_FINEST = 32, 0.17 / 32


def image_graph(checkpoint: Checkpoint, grid: int, profile: Profile) -> ModelProto:
    """What `pretrained.ImageFeatures` gives, from one uint8 frame."""
    half, lean, (mean, spread) = _Half(checkpoint, "vision", profile.channels), profile.lean, checkpoint.scaling
    g, kernels, side = half.g, half.weight("embeddings.patch_embedding.weight"), (lean or checkpoint).side
    pixels = g.Transpose(g.Div(g.Sub(g.Cast("frames", to=TensorProto.FLOAT), mean), spread), perm=[0, 3, 1, 2])
    if lean:
        pixels = g.Pad(pixels, [0, 0, lean.margin, lean.margin] * 2, mode="edge")
    patches = g.Conv(pixels, kernels, half.weight("embeddings.patch_embedding.bias"), strides=kernels.shape[2:])
    tokens = half.placed(g.Transpose(g.Reshape(patches, [1, half.width, -1]), perm=[0, 2, 1]))
    states = half.encoded(g.Gather(tokens, lean.places, axis=1) if lean else tokens)
    features = _unit(g, half.pooled(half.normed(states[-1], "post_layernorm")))
    if grid:
        cells = g.MatMul(cell_weights(math.isqrt(half.tokens), grid), _unit(g, states[cell_block(len(states))]))
        features = g.Concat(features, cells, axis=1)
    g.Reshape(features, [1, -1], name="features")
    return g.model(
        {"frames": (TensorProto.UINT8, [1, side, side, 3])},
        {"features": (TensorProto.FLOAT, [1, (1 + grid**2) * half.width])},
    )


def text_reader(checkpoint: Checkpoint) -> Callable[[list[str]], np.ndarray]:
    """What `pretrained.text_reader` gives. The vocabulary, half of SigLIP 2's size, stays on disk."""
    half = _Half(checkpoint, "text", {})
    last = half.g.Gather(half.normed(half.encoded(half.placed("words"))[-1], "final_layer_norm"), -1, axis=1)
    half.g.Identity(_unit(half.g, half.linear(last, "head")), name="features")
    graph = half.g.model(
        {"words": (TensorProto.FLOAT, [1, half.tokens, half.width])}, {"features": (TensorProto.FLOAT, [1, None])}
    )
    with ThreadPoolExecutor(1) as pool:  # each of these takes a second, on one core
        compiling = pool.submit(compiled, openvino_core().read_model(graph.SerializeToString()))
        tokenizer = Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json"))
    request, turn = compiling.result().create_infer_request(), threading.Lock()
    vocabulary = half.stored("embeddings.token_embedding.weight")
    tokenizer.enable_truncation(half.tokens)
    tokenizer.enable_padding(length=half.tokens, pad_id=tokenizer.token_to_id(checkpoint.padding))

    def features(text: str) -> np.ndarray:
        with turn:
            words = np.concatenate([vocabulary[at : at + 1] for at in tokenizer.encode(text).ids])
            return np.asarray(request.infer(words[None].astype(np.float32))[0])

    return lambda texts: np.concatenate([features(text) for text in texts])


class _Half:
    """The transformer that each half is, and the graph that it is written into."""

    def __init__(self, checkpoint: Checkpoint, name: str, channels: Mapping[str, np.ndarray]) -> None:
        self.g, self.config = GraphBuilder(), _USUAL | checkpoint.config.get(f"{name}_config", {})
        self._file, self._prefix = safe_open(checkpoint.folder / "model.safetensors", "numpy"), f"{name}_model."
        self._channels = channels
        self.tokens, self.width = self.stored(_PLACES).get_shape()

    def stored(self, name: str) -> Any:
        return self._file.get_slice(self._prefix + name)

    def weight(self, name: str) -> np.ndarray:
        return np.asarray(self._file.get_tensor(self._prefix + name), np.float32)

    def placed(self, tokens: str) -> str:
        return self.g.Add(tokens, self.weight(_PLACES))

    def encoded(self, tokens: str) -> list[str]:
        """The tokens after each block."""
        g, states = self.g, []
        for block in (f"encoder.layers.{at}" for at in range(self.config["num_hidden_layers"])):
            attention, mlp = (f"{block}.self_attn.{part}_proj" for part in "qkv"), f"{block}.mlp"
            mixed = self._attended(*self._normed_into(tokens, f"{block}.layer_norm1", *attention))
            mixed = self._int8_linear(self._in_bytes(mixed), *self._layer(f"{block}.self_attn.out_proj"))
            tokens = g.Add(tokens, mixed)
            (hidden,) = self._normed_into(tokens, f"{block}.layer_norm2", f"{mlp}.fc1")
            hidden = self._int8_linear(self._in_bytes(_gelu(g, hidden), after_gelu=True), *self._layer(f"{mlp}.fc2"))
            states.append(tokens := g.Add(tokens, hidden))
        return states

    def pooled(self, tokens: str) -> str:
        """Attention with one fixed query. That is folded into the keys, and the values are projected once pooled."""
        g, heads = self.g, self.config["num_attention_heads"]
        queries, keys, values = self.weight("head.attention.in_proj_weight").reshape(3, heads, -1, self.width)
        query_bias, _, value_bias = self.weight("head.attention.in_proj_bias").reshape(3, heads, -1)
        query = (queries @ self.weight("head.probe").ravel() + query_bias) / math.sqrt(keys.shape[1])
        scores = g.Transpose(g.MatMul(tokens, np.einsum("hd,hdw->wh", query, keys)), perm=[0, 2, 1])
        means = g.Reshape(g.MatMul(g.Softmax(scores), tokens), [heads, 1, -1])
        joined = g.Add(g.Reshape(g.MatMul(means, values.transpose(0, 2, 1)), [1, 1, -1]), value_bias.ravel())
        summary = self.linear(joined, "head.attention.out_proj")
        hidden = _gelu(g, self.linear(self.normed(summary, "head.layernorm"), "head.mlp.fc1"))
        return g.Add(summary, self.linear(hidden, "head.mlp.fc2"))

    def normed(self, tokens: str, layer: str, centre: Any = 0, scale: Any = 1) -> str:
        (gain, bias), epsilon = self._layer(layer), self.config["layer_norm_eps"]
        return self.g.LayerNormalization(tokens, gain / scale, (bias - centre) / scale, epsilon=epsilon)

    def linear(self, inputs: str, layer: str) -> str:
        weight, bias = self._layer(layer)
        return self.g.Add(self.g.MatMul(inputs, weight.T), bias)

    def _layer(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self.weight(f"{name}.weight"), self.weight(f"{name}.bias")

    def _normed_into(self, tokens: str, norm: str, *names: str) -> list[str]:
        """A layer norm and the layers that read it. Channels are evened out, and the weights make up for it."""
        layers, centre, scale = list(map(self._layer, names)), np.zeros(self.width, np.float32), 1
        if norm in self._channels:  # halfway, so that tokens and weights share the unevenness
            centre, spread = self._channels[norm]
            scale = np.sqrt(spread / np.sqrt(sum(np.einsum("oi,oi->i", weight, weight) for weight, _ in layers)))
        rounded = self._in_bytes(self.normed(tokens, norm, centre, scale))
        return [self._int8_linear(rounded, weight * scale, bias + weight @ centre) for weight, bias in layers]

    def _attended(self, queries: str, keys: str, values: str) -> str:
        g, heads = self.g, self.config["num_attention_heads"]

        def by_head(tokens: str, order: list[int]) -> str:
            return g.Transpose(g.Reshape(tokens, [1, -1, heads, self.width // heads]), perm=order)

        scores = g.MatMul(by_head(queries, [0, 2, 1, 3]), by_head(keys, [0, 2, 3, 1]))
        shares = g.Softmax(g.Mul(scores, math.sqrt(heads / self.width)))
        mixed = g.Transpose(g.MatMul(shares, by_head(values, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return g.Reshape(mixed, [1, -1, self.width])

    def _in_bytes(self, tokens: str, after_gelu: bool = False) -> tuple[str, str]:
        """Tokens rounded to 256 levels, and the size of each token's level.

        A few tokens are a thousand times the rest, so one range for all would lose them. A range for each also can't
        be exceeded, or depend on a photo's company.
        """
        g, zero = self.g, np.uint8(_GELU_ZERO if after_gelu else 128)
        largest = g.ReduceMax(tokens if after_gelu else g.Abs(tokens), [-1])
        level = g.Max(g.Mul(largest, 1 / (255 - int(zero))), _GELU_FINEST if after_gelu else 1e-6)
        return g.DequantizeLinear(g.QuantizeLinear(g.Div(tokens, level), 1.0, zero), 1.0, zero), level

    def _int8_linear(self, inputs: tuple[str, str], weight: np.ndarray, bias: np.ndarray) -> str:
        g, levels = self.g, np.maximum(weight.max(1), -weight.min(1)) / 127 + 1e-12
        whole = np.rint(weight / levels[:, None]).astype(np.int8).T
        product = g.MatMul(inputs[0], g.DequantizeLinear(whole, levels, np.zeros(len(levels), np.int8)))
        return g.Add(g.Mul(product, inputs[1]), bias)


def _gelu(g: GraphBuilder, x: str) -> str:
    """Spelled as the runtimes recognise it, since ONNX has the operation only from opset 20."""
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi))
    return g.Mul(x, g.Mul(g.Add(g.Tanh(inner), 1.0), 0.5))


def _unit(g: GraphBuilder, rows: str) -> str:
    return g.Div(rows, g.ReduceL2(rows, [-1]))
