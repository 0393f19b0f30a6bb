"""Saves and loads a model as a folder, which holds no photos, pickles or absolute paths.

The folder has `model.json` (the manifest), an ONNX file for each network, and `tensors.safetensors`. A tensor's key is
`GROUP.NAME`. The groups are `learned`, `held_out`, `refit-TASK`, and `weights-N`, `head-N` and `makes-N` for member N.
"""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from curbside.errors import ModelError
from curbside.models.model import LinearHead, Locator, MakeCheck, Member, Model, ModelOutput
from curbside.models.runtime import Network
from curbside.models.triage_classes import triage_close_calls

FORMAT = 1
MANIFEST = "model.json"
_TENSORS_FILE = "tensors.safetensors"
# These fields are stored in the manifest as they are, under their own names.
_MODEL_FIELDS = ("classes", "display_names", "label", "combine", "about")
_MEMBER_FIELDS = ("temperature", "box", "order", "view")
_NETWORK_FIELDS = ("side", "batch", "detail")


def save_model(model: Model, folder: Path) -> None:
    """Write a model into a folder that doesn't exist yet."""
    folder.mkdir()
    networks: dict[str, dict[str, Any]] = {}

    def save_network(network: Network, stem: str) -> str:
        """Store a network as `stem.onnx` unless it is stored already, and return its id."""
        if network.id not in networks:
            file = folder / f"{stem}.onnx"
            try:
                os.link(network.file, file)  # With a hard link, the models on one backbone share its disk space.
            except OSError:
                shutil.copyfile(network.file, file)
            networks[network.id] = {"file": file.name} | _get_fields(network, _NETWORK_FIELDS)
        return network.id

    members, locator = [], None
    for member in model.members:
        network_id = save_network(member.network, f"network-{len(networks) + 1}" if networks else "network")
        members.append({"network": network_id} | _get_fields(member, _MEMBER_FIELDS))
    if model.locator:
        network_id = save_network(model.locator.network, "locator")
        locator = {"network": network_id, "triages": model.locator.triages, "crops": model.locator.crops}
    versions = {package: version(package) for package in ("curbside", "torch", "openvino", "pillow")}
    manifest = {
        "format": FORMAT,
        "networks": networks,
        "members": members,
        "locator": locator,
        **_get_fields(model, _MODEL_FIELDS),
        "about": {**model.about, "versions": versions},
        "least_familiar": model.ood_threshold,
        "least_familiar_car": model.ood_threshold_for_cars,
        "subtracts_mean_logit": [member.subtracts_mean_logit for member in model.members],
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2, ensure_ascii=False), encoding="utf-8")
    # `save_file` would make a file that only its owner can read.
    (folder / _TENSORS_FILE).write_bytes(save(_collect_tensors(model)))


def load_model(folder: Path) -> Model:
    """Read a model that this or an earlier release saved. Its networks are compiled when they first run."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        if manifest["format"] > FORMAT:
            raise ModelError(f"{folder} was saved by a newer Curbside. Upgrade to use it.")
        return _parse_model(folder, manifest)
    except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
        raise ModelError(f"{folder} is not a whole Curbside model ({error}). Copy it again, or retrain it.") from error


def read_description(folder: Path) -> str:
    """Return a saved model's description without loading the model, or "damaged" if its manifest has none."""
    try:
        return str(json.loads((folder / MANIFEST).read_bytes())["about"]["description"])
    except (ValueError, KeyError, TypeError):
        return "damaged"


def _get_fields(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def _collect_tensors(model: Model) -> dict[str, np.ndarray]:
    """Return every array in a model, under its key in the tensors file."""
    groups: dict[str, dict[str, Any]] = {"learned": dict(model.learned)}
    if model.held_out:
        groups["held_out"] = {
            "probabilities": model.held_out.probabilities,
            "familiarity": model.held_out.ood_score,
            "targets": model.validation_targets,
        }
    for number, member in enumerate(model.members, 1):
        groups[f"weights-{number}"] = dict(member.weights)
        if member.head:
            groups[f"head-{number}"] = vars(member.head) | {"centres": member.centres}
        if member.make_check and member is model.make_check_member:
            groups[f"makes-{number}"] = vars(member.make_check)
    if model.locator:
        groups |= {f"refit-{task}": vars(head) for task, head in model.locator.refits.items()}
    return {
        f"{group}.{name}": np.ascontiguousarray(array)
        for group, arrays in groups.items()
        for name, array in arrays.items()
    }


def _read_tensors(file: Path, is_wanted: Callable[[str], bool]) -> dict[str, dict[str, np.ndarray]]:
    """Return the arrays of the wanted groups, by group and name."""
    groups: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    with safe_open(file, "numpy") as tensors:
        for key in tensors.keys():  # noqa: SIM118
            group, _, name = key.partition(".")
            if is_wanted(group):
                groups[group][name] = tensors.get_tensor(key)
    return groups


class _LearnedHashes(Mapping[str, np.ndarray]):
    """A saved model's perceptual hashes, which grow with its training set. They are read only when first used."""

    def __init__(self, file: Path) -> None:
        self._file = file

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return _read_tensors(self._file, lambda group: group == "learned")["learned"]

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


def _parse_model(folder: Path, manifest: dict[str, Any]) -> Model:
    groups = _read_tensors(folder / _TENSORS_FILE, lambda group: group != "learned")
    networks = {}
    for network_id, entry in manifest["networks"].items():
        if not network_id.isalnum():  # The id becomes part of a path in the cache.
            raise ValueError("a network's id is not a hash")
        networks[network_id] = Network(folder / Path(entry.pop("file")).name, network_id, **entry)
    members = []
    subtracts_mean_logit = manifest.get("subtracts_mean_logit", [True] * len(manifest["members"]))
    for number, entry in enumerate(manifest["members"], 1):
        head, makes = groups[f"head-{number}"], groups[f"makes-{number}"]
        member = Member(
            networks[entry.pop("network")],
            head=LinearHead(head["weight"], head["bias"]) if head else None,
            centres=head.get("centres"),
            weights=groups[f"weights-{number}"],
            make_check=MakeCheck(**makes) if makes else None,
            subtracts_mean_logit=subtracts_mean_logit[number - 1],
            **entry,
        )
        members.append(member)
    locator = None
    if entry := manifest["locator"]:
        refit_groups = [group for group in groups if group.startswith("refit-")]
        refits = {group.removeprefix("refit-"): LinearHead(**groups[group]) for group in refit_groups}
        network = networks[entry.pop("network")]
        locator = Locator(
            replace(network, close_calls=triage_close_calls if entry["triages"] else None), refits, **entry
        )
    held_out = groups["held_out"]
    return Model(
        members=members,
        locator=locator,
        learned=_LearnedHashes(folder / _TENSORS_FILE),
        held_out=ModelOutput(held_out["probabilities"], held_out["familiarity"]) if held_out else None,
        validation_targets=held_out.get("targets"),
        ood_threshold=manifest["least_familiar"],
        ood_threshold_for_cars=manifest.get("least_familiar_car"),
        **{name: manifest[name] for name in _MODEL_FIELDS},
    )
