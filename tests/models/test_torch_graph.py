"""The translation of ONNX graphs to torch, against the modules that the graphs were exported from."""

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional

from curbside.images.preprocess import PreprocessedNetwork, Preprocessor
from curbside.models.architectures import ARCHITECTURES, NetworkConfig, build_network
from curbside.models.device import seeded
from curbside.models.device_check import NETWORKS
from curbside.models.runtime import relative_error, sample_frames
from curbside.models.torch_export import export_onnx
from curbside.models.torch_graph import TorchGraph

CPU = torch.device("cpu")
FRAMES = torch.from_numpy(sample_frames(32, 3))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, frames):
        return self.function(frames.permute(0, 3, 1, 2).float() / 64 - 1).flatten(1)


@pytest.fixture(autouse=True)
def no_loops_over_photos():
    """Make `vmap` raise where it would run an operator for one photo at a time."""
    torch._C._functorch._set_vmap_fallback_enabled(False)
    yield
    torch._C._functorch._set_vmap_fallback_enabled(True)


def translation_error(module, file):
    export_onnx(module, 32, 1, file)
    graph = TorchGraph(file, 32, CPU, torch.float32)
    error = relative_error(graph(FRAMES).numpy(), module(FRAMES).detach().numpy())
    if torch.backends.cuda.is_built():
        run_on_fake_cuda(graph)
    return error


def run_on_fake_cuda(graph):
    """Run a graph on tensors that have no data, for which torch chooses its kernels as on a CUDA GPU."""
    with FakeTensorMode():
        for step in graph._steps:
            step.arguments[:] = [
                torch.empty(value.shape, dtype=value.dtype, device="cuda") if isinstance(value, torch.Tensor) else value
                for value in step.arguments
            ]
        assert graph(torch.zeros(FRAMES.shape, dtype=torch.uint8, device="cuda")).is_cuda


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_architecture_with_every_kind_of_preprocessing(name, tmp_path):
    index = list(ARCHITECTURES).index(name)
    preprocessor = Preprocessor(32, "standard", index == 1, ["off", "histogram", "clahe"][index % 3], index == 0)
    with seeded(0, CPU):
        network = build_network(name, NetworkConfig(5, 32, 4, 1, 0))
        nn.init.normal_(list(network.parameters())[-2])
    assert translation_error(PreprocessedNetwork(network, preprocessor, 32), tmp_path / "graph.onnx") < 1e-3


def batch_norm(x):
    mean, variance, gain, bias = torch.linspace(0.2, 2, 12).view(4, 3)
    return functional.batch_norm(x, mean, variance, gain, bias)


FUNCTIONS = {
    "activations": lambda x: functional.elu(x) + functional.leaky_relu(x) + functional.silu(x) + functional.relu6(x),
    "more activations": lambda x: functional.softplus(x) + functional.gelu(x) + functional.prelu(x, torch.ones(3) / 4),
    "pools": lambda x: functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False) + functional.max_pool2d(x, 3, 2, 1),
    "pools that round up": lambda x: functional.max_pool2d(x, 3, 2, ceil_mode=True),
    "norms": lambda x: functional.group_norm(x, 1) + batch_norm(x) + functional.normalize(x, dim=1),
    "padding": lambda x: sum(functional.pad(x, (1, 2, 3, 0), mode) for mode in ("constant", "reflect", "replicate")),
    "resizing": lambda x: sum(functional.interpolate(x, 20, mode=mode) for mode in ("nearest", "bilinear", "bicubic")),
    "scaling": lambda x: functional.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=True),
    "slices": lambda x: x.flip(3)[:, 1:, 2:-3:2, [0, -1, 5]].roll(1, 2),
    "splits": lambda x: torch.cat(x.split([20, 12], 2)[::-1], 2) + x[:, 0].unsqueeze(1).repeat(1, 3, 1, 1),
    "choices": lambda x: torch.where((x > 0) & ~(x < 0.5), x.exp(), -x.abs().floor()).log_softmax(1),
    "a branch on a shape": lambda x: x.mean(1, keepdim=True).reshape(x.shape[0], -1, 1024).squeeze(1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_operators_that_a_users_network_may_have(name, tmp_path):
    assert translation_error(Function(FUNCTIONS[name]), tmp_path / "graph.onnx") < 1e-5


def test_an_unknown_operator_is_named(tmp_path):
    with pytest.raises(NotImplementedError, match="the operator Atan"):
        translation_error(Function(torch.atan), tmp_path / "graph.onnx")


@pytest.mark.parametrize("name", ["int8 transformer", "traced transformer"])
def test_a_transformer_has_fused_activations_and_linear_layers_in_bfloat16(name):
    exact, fast = (TorchGraph(*NETWORKS[name], CPU, precision) for precision in (torch.float32, torch.bfloat16))
    operators = set(fast._operators.values())
    assert "Gelu" in operators and not operators & {"Erf", "Tanh", "QuantizeLinear"}
    assert 1e-4 < relative_error(fast(FRAMES).numpy(), exact(FRAMES).numpy()) < 0.03


@pytest.mark.parametrize("name", NETWORKS)
def test_no_tensor_is_left_on_another_device_or_read_back(name):
    """The meta device stands in for a GPU: like one, it refuses to compute with a CPU's tensors."""
    file, side = NETWORKS[name]
    graph = TorchGraph(file, side, torch.device("meta"), torch.bfloat16)
    outputs = graph(torch.zeros(2, side, side, 3, dtype=torch.uint8, device="meta"))
    tensors = [value for step in graph._steps for value in step.arguments if isinstance(value, torch.Tensor)]
    assert outputs.is_meta and len(outputs) == 2 and np.all([tensor.is_meta for tensor in tensors])
    assert not any(tensor.dtype == torch.float64 for tensor in tensors)  # Apple GPUs have none.
