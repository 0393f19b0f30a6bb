from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from curbside.errors import ModelError
from curbside.inference.triage_network import triage_network
from curbside.models import runtime
from curbside.models.device import choose_device
from curbside.models.runtime import GpuRunner


def test_an_error_of_the_runtime_is_not_blamed_on_the_file(monkeypatch):
    def fail(_):
        raise RuntimeError("Exception from src/plugin.cpp:1:\nFailed to allocate memory\n")

    monkeypatch.setattr(runtime, "compile_graph", fail)
    with pytest.raises(ModelError, match="can't run it on this machine: Failed to allocate memory"):
        replace(triage_network()).compile()


def test_each_kind_of_arithmetic_has_its_own_cache_key(monkeypatch):
    network = triage_network()
    keys = {replace(network, gpu=GpuRunner(name, print)).cache_key for name in ("cuda-bfloat16", "mps-float32")}
    for precision in ("bf16", "f32"):
        monkeypatch.setattr(runtime, "_cpu_precision", lambda precision=precision: precision)
        keys.add(network.cache_key)
    assert len(keys) == 4


def test_float16_is_never_used_on_a_cpu(monkeypatch):
    on_arm = SimpleNamespace(get_property=lambda *_: SimpleNamespace(get_type_name=lambda: "f16"))
    monkeypatch.setattr(runtime, "openvino_core", lambda: on_arm)
    assert runtime._cpu_precision.__wrapped__() == "f32"


@pytest.mark.parametrize(("name", "index"), [("auto", 2), ("cuda", 2), ("cuda:1", 1)])
def test_under_torchrun_a_process_takes_the_gpu_of_its_local_rank(name, index, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "2")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 4)
    assert choose_device(name) == torch.device("cuda", index)
