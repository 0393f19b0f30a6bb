"""The `doctor` command. It opens no connection, and writes nothing but the record of which devices passed."""

import platform
from pathlib import Path

from curbside.cpus import usable_cpus
from curbside.formatting import first_line, pluralise
from curbside.models.device_check import Check, check_device
from curbside.models.device_choice import (
    CPU,
    TORCH_CPU,
    find_device,
    find_gpus,
    has_gpu_driver,
    installed_version,
)
from curbside.models.hub import cached_models
from curbside.models.runtime import cpu_precision, openvino_core
from curbside.progress import Progress
from curbside.results import DeviceReport, Diagnosis
from curbside.storage import free_bytes

_PACKAGES = ("curbside", "openvino", "torch", "onnx", "onnxruntime", "transformers", "timm", "polars", "numpy", "ray")
_MAX_SECONDS_PER_TIMING = 0.5
_SECONDS_PER_KIND = 2  # All the devices together, however many there are, are timed for this long on a kind of network.


def doctor(workspace: Path, device: str | None, progress: Progress) -> Diagnosis:
    """Check and time one device, or all of them, and describe the installation."""
    versions = {"python": platform.python_version()} | {package: installed_version(package) for package in _PACKAGES}
    gpus = find_gpus()
    devices = [find_device(device)] if device else [CPU, *gpus]
    reports: list[DeviceReport] = []
    for name in devices:
        progress.advance("Checking devices", len(reports), len(devices))
        reports.append(_report(name, min(_MAX_SECONDS_PER_TIMING, _SECONDS_PER_KIND / len(devices))))
    progress.advance("Checking devices", len(devices), len(devices))
    return Diagnosis(
        devices=reports,
        advice=None if gpus else _explain_missing_gpu(versions["torch"]),
        versions=versions,
        cached_models=cached_models() if installed_version("huggingface-hub") else {},
        workspace=workspace,
        free_bytes=free_bytes(workspace),
    )


def _report(device: str, seconds_each: float) -> DeviceReport:
    try:
        hardware, runtime = _describe_cpu() if device == CPU else _describe_torch_device(device)
    except Exception as error:  # A broken driver or library can fail in any way, and this command is for those cases.
        return DeviceReport(device, "unknown hardware", "not started", [Check("start", first_line(error))])
    return DeviceReport(device, hardware, runtime, check_device(device, seconds_each))


def _describe_cpu() -> tuple[str, str]:
    name = openvino_core().get_property("CPU", "FULL_DEVICE_NAME").strip()
    precision = {"bf16": "bfloat16", "f32": "float32"}[cpu_precision()]
    return f"{name}, {pluralise(usable_cpus(), 'core')}", f"OpenVINO, {precision}"


def _describe_torch_device(name: str) -> tuple[str, str]:
    import torch

    from curbside.models.device import describe_device, device_memory, fastest_precision, torch_device

    device = torch_device(name)
    precision = str(fastest_precision(device)).removeprefix("torch.")
    if name == TORCH_CPU:
        return "the CPU through a GPU's code, for tests", f"torch, {precision}"
    toolkit = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
    runtime = f"torch with {toolkit if device.type == 'cuda' else device.type.upper()}, {precision}"
    return f"{describe_device(device)}, {device_memory(device) / 1e9:,.0f} GB", runtime


def _explain_missing_gpu(torch_version: str | None) -> str:
    if not has_gpu_driver():
        return "No GPU or GPU driver was found, so --device auto uses the CPU."
    if torch_version is None:
        return "This machine has a GPU's driver, but using a GPU needs torch, which the server install leaves out."
    return (
        f"This machine has a GPU's driver, but torch {torch_version} finds no GPU. Install torch's build for that GPU, "
        "update the driver, or look at CUDA_VISIBLE_DEVICES."
    )
