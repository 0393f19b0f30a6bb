"""Builds SigLIP's image and text encoders as int8 ONNX graphs, straight from its weights.

Compared with tracing the model in torch, this starts ten seconds sooner and runs nearly twice as fast.
`tests/models/test_siglip.py` checks the embeddings against those that transformers computes.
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

from curbside.models.cells import cell_block_index, cell_weights
from curbside.models.checkpoint import WEIGHTS_FILE, Checkpoint
from curbside.models.onnx_builder import GraphBuilder
from curbside.models.runtime import compile_graph, openvino_core
from curbside.models.siglip_profile import ReducedInput, load_profile

# A config.json leaves out the settings that have these values.
_DEFAULT_CONFIG = {"num_hidden_layers": 12, "num_attention_heads": 12, "layer_norm_eps": 1e-6}
_POSITION_EMBEDDINGS = "embeddings.position_embedding.weight"
# GELU never goes below -0.17, so a few quantisation levels under zero suffice, provided that the scale is no smaller.
_GELU_ZERO_POINT, _GELU_MIN_SCALE = 32, 0.17 / 32


def build_image_graph(checkpoint: Checkpoint, grid: int, reduced: ReducedInput | None) -> ModelProto:
    """Return a graph from one uint8 [1, side, side, 3] frame to the output of `pretrained.ImageEncoder`."""
    graph = GraphBuilder()
    tower = _Tower(graph, checkpoint, "vision", load_profile(checkpoint.folder).channel_statistics)
    mean, std = checkpoint.mean_and_std
    pixels = graph.Div(graph.Sub(graph.Cast("frames", to=TensorProto.FLOAT), mean), std)
    pixels = graph.Transpose(pixels, perm=[0, 3, 1, 2])
    if reduced:
        pixels = graph.Pad(pixels, [0, 0, reduced.margin, reduced.margin] * 2, mode="edge")
    kernels, bias = tower.weight_and_bias("embeddings.patch_embedding")
    patches = graph.Conv(pixels, kernels, bias, strides=kernels.shape[2:])
    tokens = tower.add_positions(graph.Transpose(graph.Reshape(patches, [1, tower.width, -1]), perm=[0, 2, 1]))
    hidden_states = tower.encode(graph.Gather(tokens, reduced.kept_positions, axis=1) if reduced else tokens)
    features = _l2_normalise(graph, tower.attention_pool(tower.layer_norm(hidden_states[-1], "post_layernorm")))
    if grid:
        patch_embeddings = _l2_normalise(graph, hidden_states[cell_block_index(len(hidden_states))])
        cells = graph.MatMul(cell_weights(math.isqrt(tower.num_tokens), grid), patch_embeddings)
        features = graph.Concat(features, cells, axis=1)
    graph.Reshape(features, [1, -1], name="features")
    side = reduced.side if reduced else checkpoint.side
    return graph.model(
        {"frames": (TensorProto.UINT8, [1, side, side, 3])},
        {"features": (TensorProto.FLOAT, [1, (1 + grid**2) * tower.width])},
    )


def load_text_encoder(checkpoint: Checkpoint) -> Callable[[list[str]], np.ndarray]:
    """Return a thread-safe function from texts to unit-length [text, feature] embeddings.

    The token embedding table is half of SigLIP 2's size, so it stays on disk and only the rows in use are read.
    """
    graph = GraphBuilder()
    tower = _Tower(graph, checkpoint, "text", {})
    hidden_state = tower.layer_norm(tower.encode(tower.add_positions("tokens"))[-1], "final_layer_norm")
    last_token = graph.Gather(hidden_state, -1, axis=1)
    graph.Identity(_l2_normalise(graph, tower.linear(last_token, "head")), name="features")
    model = graph.model(
        {"tokens": (TensorProto.FLOAT, [1, tower.num_tokens, tower.width])},
        {"features": (TensorProto.FLOAT, [1, None])},
    )
    with ThreadPoolExecutor(1) as pool:  # Compiling and loading the tokenizer each take a second, on one core.
        compilation = pool.submit(compile_graph, openvino_core().read_model(model.SerializeToString()))
        tokenizer = Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json"))
    request, lock = compilation.result().create_infer_request(), threading.Lock()
    embedding_table = tower.lazy_tensor("embeddings.token_embedding.weight")
    tokenizer.enable_truncation(tower.num_tokens)
    tokenizer.enable_padding(length=tower.num_tokens, pad_id=tokenizer.token_to_id(checkpoint.pad_token))

    def embed(text: str) -> np.ndarray:
        with lock:
            tokens = np.concatenate([embedding_table[index : index + 1] for index in tokenizer.encode(text).ids])
            return np.asarray(request.infer(tokens[None].astype(np.float32))[0])

    return lambda texts: np.concatenate([embed(text) for text in texts])


class _Tower:
    """Adds the layers of SigLIP's vision or text transformer to a graph.

    The methods take and return the names of values in the graph. Tokens are [1, token, width]. Layers are named as in
    the checkpoint, without the tower's prefix.
    """

    def __init__(
        self, graph: GraphBuilder, checkpoint: Checkpoint, name: str, channel_statistics: Mapping[str, np.ndarray]
    ) -> None:
        self._graph, self._channel_statistics = graph, channel_statistics
        self._config = _DEFAULT_CONFIG | checkpoint.config.get(f"{name}_config", {})
        self._file, self._prefix = safe_open(checkpoint.folder / WEIGHTS_FILE, "numpy"), f"{name}_model."
        self.num_tokens, self.width = self.lazy_tensor(_POSITION_EMBEDDINGS).get_shape()

    def lazy_tensor(self, name: str) -> Any:
        """Return a tensor of the checkpoint that is read from disk only as it is sliced."""
        return self._file.get_slice(self._prefix + name)

    def weight_and_bias(self, layer: str) -> tuple[np.ndarray, np.ndarray]:
        """Read a layer's parameters as float32."""
        return self._tensor(f"{layer}.weight"), self._tensor(f"{layer}.bias")

    def add_positions(self, tokens: str) -> str:
        """Add the position embeddings to the tokens."""
        return self._graph.Add(tokens, self._tensor(_POSITION_EMBEDDINGS))

    def encode(self, tokens: str) -> list[str]:
        """Apply the transformer blocks in int8, and return the tokens after each block."""
        graph, hidden_states = self._graph, []
        for index in range(self._config["num_hidden_layers"]):
            block = f"encoder.layers.{index}"
            projections = [f"{block}.self_attn.{letter}_proj" for letter in "qkv"]
            attended = self._self_attention(*self._norm_and_project(tokens, f"{block}.layer_norm1", projections))
            update = self._int8_linear(self._quantise(attended), *self.weight_and_bias(f"{block}.self_attn.out_proj"))
            tokens = graph.Add(tokens, update)
            (hidden,) = self._norm_and_project(tokens, f"{block}.layer_norm2", [f"{block}.mlp.fc1"])
            quantised = self._quantise(_gelu(graph, hidden), after_gelu=True)
            tokens = graph.Add(tokens, self._int8_linear(quantised, *self.weight_and_bias(f"{block}.mlp.fc2")))
            hidden_states.append(tokens)
        return hidden_states

    def attention_pool(self, tokens: str) -> str:
        """Pool the tokens into one with the vision tower's attention head.

        The head's only query is fixed, so it is folded into the key weights, and values are projected after pooling.
        """
        graph, heads = self._graph, self._config["num_attention_heads"]
        weights = self._tensor("head.attention.in_proj_weight")
        query_weight, key_weight, value_weight = weights.reshape(3, heads, -1, self.width)
        query_bias, _, value_bias = self._tensor("head.attention.in_proj_bias").reshape(3, heads, -1)
        query = (query_weight @ self._tensor("head.probe").ravel() + query_bias) / math.sqrt(key_weight.shape[1])
        scores = graph.Transpose(graph.MatMul(tokens, np.einsum("hd,hdw->wh", query, key_weight)), perm=[0, 2, 1])
        means = graph.Reshape(graph.MatMul(graph.Softmax(scores), tokens), [heads, 1, -1])
        values = graph.Reshape(graph.MatMul(means, value_weight.transpose(0, 2, 1)), [1, 1, -1])
        pooled = self.linear(graph.Add(values, value_bias.ravel()), "head.attention.out_proj")
        hidden = _gelu(graph, self.linear(self.layer_norm(pooled, "head.layernorm"), "head.mlp.fc1"))
        return graph.Add(pooled, self.linear(hidden, "head.mlp.fc2"))

    def layer_norm(self, tokens: str, layer: str, centre: Any = 0, scale: Any = 1) -> str:
        """Apply a layer norm, then subtract `centre` from each channel and divide it by `scale`."""
        gain, bias = self.weight_and_bias(layer)
        epsilon = self._config["layer_norm_eps"]
        return self._graph.LayerNormalization(tokens, gain / scale, (bias - centre) / scale, epsilon=epsilon)

    def linear(self, inputs: str, layer: str) -> str:
        """Apply a linear layer in floating point."""
        weight, bias = self.weight_and_bias(layer)
        return self._graph.Add(self._graph.MatMul(inputs, weight.T), bias)

    def _tensor(self, name: str) -> np.ndarray:
        return np.asarray(self._file.get_tensor(self._prefix + name), np.float32)

    def _norm_and_project(self, tokens: str, norm: str, linear_layers: list[str]) -> list[str]:
        """Apply a layer norm, and return the output of each int8 linear layer that reads it.

        If the profile has the norm's statistics, its channels are evened out before quantisation, and the linear
        layers' weights undo that. The square root shares the unevenness equally between activations and weights.
        """
        layers = [self.weight_and_bias(layer) for layer in linear_layers]
        centre, scale = np.zeros(self.width, np.float32), 1
        if norm in self._channel_statistics:
            centre, spread = self._channel_statistics[norm]
            scale = np.sqrt(spread / np.sqrt(sum(np.einsum("oi,oi->i", weight, weight) for weight, _ in layers)))
        quantised = self._quantise(self.layer_norm(tokens, norm, centre, scale))
        return [self._int8_linear(quantised, weight * scale, bias + weight @ centre) for weight, bias in layers]

    def _self_attention(self, queries: str, keys: str, values: str) -> str:
        graph, heads = self._graph, self._config["num_attention_heads"]

        def split_heads(tokens: str, axes: list[int]) -> str:
            return graph.Transpose(graph.Reshape(tokens, [1, -1, heads, self.width // heads]), perm=axes)

        scores = graph.MatMul(split_heads(queries, [0, 2, 1, 3]), split_heads(keys, [0, 2, 3, 1]))
        attention = graph.Softmax(graph.Mul(scores, math.sqrt(heads / self.width)))
        attended = graph.Transpose(graph.MatMul(attention, split_heads(values, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return graph.Reshape(attended, [1, -1, self.width])

    def _quantise(self, tokens: str, after_gelu: bool = False) -> tuple[str, str]:
        """Quantise each token to 8 bits with its own scale, and return the quantised tokens and their scales.

        A few tokens are a thousand times larger than the rest, so one scale for all would lose the rest. A scale for
        each token also never clips, and doesn't depend on the other photos in a batch.
        """
        graph, zero_point = self._graph, np.uint8(_GELU_ZERO_POINT if after_gelu else 128)
        largest = graph.ReduceMax(tokens if after_gelu else graph.Abs(tokens), [-1])
        scales = graph.Max(graph.Mul(largest, 1 / (255 - int(zero_point))), _GELU_MIN_SCALE if after_gelu else 1e-6)
        quantised = graph.QuantizeLinear(graph.Div(tokens, scales), 1.0, zero_point)
        return graph.DequantizeLinear(quantised, 1.0, zero_point), scales

    def _int8_linear(self, quantised: tuple[str, str], weight: np.ndarray, bias: np.ndarray) -> str:
        """Apply a linear layer to the result of `_quantise`, with int8 weights that have a scale for each output."""
        graph, (tokens, token_scales) = self._graph, quantised
        weight_scales = np.maximum(weight.max(1), -weight.min(1)) / 127 + 1e-12
        int8_weight = np.rint(weight / weight_scales[:, None]).astype(np.int8).T
        dequantised = graph.DequantizeLinear(int8_weight, weight_scales, np.zeros(len(weight_scales), np.int8))
        return graph.Add(graph.Mul(graph.MatMul(tokens, dequantised), token_scales), bias)


def _gelu(graph: GraphBuilder, x: str) -> str:
    """Apply GELU's tanh approximation, in the pattern that runtimes fuse. ONNX has the operator only from opset 20."""
    inner = graph.Mul(graph.Add(x, graph.Mul(graph.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi))
    return graph.Mul(x, graph.Mul(graph.Add(graph.Tanh(inner), 1.0), 0.5))


def _l2_normalise(graph: GraphBuilder, rows: str) -> str:
    return graph.Div(rows, graph.ReduceL2(rows, [-1]))
