import pickle
from dataclasses import replace
from types import SimpleNamespace

import pytest

from curbside.errors import ModelError
from curbside.inference.triage_network import triage_network
from curbside.models import runtime
from curbside.models.runtime import Network


def test_an_error_of_the_runtime_is_not_blamed_on_the_file(monkeypatch):
    def fail(*_):
        raise RuntimeError("Exception from src/plugin.cpp:1:\nFailed to allocate memory\n")

    monkeypatch.setattr(runtime, "compile_graph", fail)
    with pytest.raises(ModelError, match="can't run it on this machine: Failed to allocate memory"):
        replace(triage_network()).compile()


def test_each_kind_of_arithmetic_has_its_own_cache_key(monkeypatch):
    network = triage_network()
    keys = set()
    for arithmetic in ("torch-cuda-bfloat16", "torch-mps-float32"):
        monkeypatch.setattr(Network, "_load_runner", lambda _, name=arithmetic: SimpleNamespace(arithmetic=name))
        keys.add(replace(network, device="cuda:0").cache_key)
    for precision in ("bf16", "f32"):
        monkeypatch.setattr(runtime, "cpu_precision", lambda precision=precision: precision)
        keys.add(network.cache_key)
    assert len(keys) == 4


def test_a_worker_with_another_cpu_computes_and_caches_in_the_senders_precision(monkeypatch):
    monkeypatch.setattr(runtime, "cpu_precision", lambda: "f32")
    network, frames = replace(triage_network(), id="sent"), runtime.sample_frames(192, 1)
    key, outputs, sent = network.cache_key, network.run(frames), pickle.dumps(network)
    monkeypatch.setattr(runtime, "cpu_precision", lambda: "bf16")
    received = pickle.loads(sent)
    assert received.cache_key == key and (received.run(frames) == outputs).all()


def test_float16_is_never_used_on_a_cpu(monkeypatch):
    on_arm = SimpleNamespace(get_property=lambda *_: SimpleNamespace(get_type_name=lambda: "f16"))
    monkeypatch.setattr(runtime, "openvino_core", lambda: on_arm)
    assert runtime.cpu_precision.__wrapped__() == "f32"
