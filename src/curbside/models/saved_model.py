"""A model's folder: JSON, safetensors and ONNX, with no photos, pickles or absolute paths."""

import json
import os
import shutil
from collections import defaultdict
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from curbside.errors import ModelError
from curbside.models.model import LinearHead, Locator, MakeCheck, Member, Model, ModelOutput
from curbside.models.runtime import Network

FORMAT = 1
MANIFEST = "model.json"
_MODELS_KEPT = 3
_PLAIN = ("classes", "display_names", "label", "combine", "about")


def save_model(model: Model, folder: Path) -> None:
    folder.mkdir()
    networks: dict[str, dict[str, Any]] = {}
    parts: dict[str, dict[str, Any]] = {
        "learned": dict(model.learned),
    }
    if held_out := model.held_out:
        parts["held_out"] = {
            "probabilities": held_out.probabilities,
            "familiarity": held_out.ood_score,
            "targets": model.validation_targets,
        }

    def stored(network: Network, name: str) -> str:
        if network.id not in networks:
            try:
                os.link(network.file, folder / f"{name}.onnx")  # models on one backbone share its bytes
            except OSError:
                shutil.copyfile(network.file, folder / f"{name}.onnx")
            networks[network.id] = {
                "file": f"{name}.onnx",
                "side": network.side,
                "batch": network.batch,
                "detail": network.detail,
            }
        return network.id

    members, locator = [], None
    for number, member in enumerate(model.members, 1):
        network = stored(member.network, f"network-{len(networks) + 1}" if networks else "network")
        members.append(
            {"network": network} | {name: getattr(member, name) for name in ("temperature", "box", "order", "view")}
        )
        parts[f"weights-{number}"] = dict(member.weights)
        if member.head:
            parts[f"head-{number}"] = vars(member.head) | {"centres": member.centres}
        if member.make_check and member is model.make_check_member:
            parts[f"makes-{number}"] = vars(member.make_check)
    if own := model.locator:
        locator = {"network": stored(own.network, "locator"), "triages": own.triages, "crops": own.crops}
        parts |= {f"refit-{task}": vars(head) for task, head in own.refits.items()}
    manifest = {"format": FORMAT, "networks": networks, "members": members, "locator": locator}
    manifest |= {name: getattr(model, name) for name in _PLAIN}
    manifest["least_familiar"] = model.ood_threshold
    manifest["least_familiar_car"] = model.ood_threshold_for_cars
    manifest["subtracts_mean_logit"] = [member.subtracts_mean_logit for member in model.members]
    manifest["about"] = {
        **model.about,
        "versions": {name: version(name) for name in ("curbside", "torch", "openvino", "pillow")},
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2, ensure_ascii=False), encoding="utf-8")
    tensors = {
        f"{part}.{name}": np.ascontiguousarray(array)
        for part, arrays in parts.items()
        for name, array in arrays.items()
    }
    (folder / "tensors.safetensors").write_bytes(save(tensors))  # `save_file` would let only its owner read it


def load_model(folder: Path) -> Model:
    """The last few are kept with their networks compiled, so that calling `predict` in a loop costs only the photos."""
    state = frozenset((own.st_ino, own.st_size, own.st_mtime_ns) for own in map(os.lstat, folder.iterdir()))
    return _loaded(folder, state)


@lru_cache(maxsize=_MODELS_KEPT)
def _loaded(folder: Path, _state: object) -> Model:
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        if manifest["format"] > FORMAT:
            raise ModelError(f"{folder} was saved by a newer Curbside. Upgrade to use it.")
        parts: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for key, array in load_file(folder / "tensors.safetensors").items():
            part, _, name = key.partition(".")
            parts[part][name] = array
        networks = {
            id: Network(folder / Path(own.pop("file")).name, id, **own) for id, own in manifest["networks"].items()
        }
        if not all(id.isalnum() for id in networks):
            raise ValueError("a network's id is not a hash")  # it names a folder of the cache
        members = []
        subtracts_mean_logit = manifest.get("subtracts_mean_logit", [True] * len(manifest["members"]))
        for number, own in enumerate(manifest["members"], 1):
            centres = (head := parts[f"head-{number}"]).pop("centres", None)
            own |= {"network": networks[own["network"]], "head": LinearHead(**head) if head else None}
            own["make_check"] = MakeCheck(**makes) if (makes := parts[f"makes-{number}"]) else None
            own["subtracts_mean_logit"] = subtracts_mean_logit[number - 1]
            members.append(Member(**own, centres=centres, weights=parts[f"weights-{number}"]))
        if locator := manifest["locator"]:
            refits = {
                name.removeprefix("refit-"): LinearHead(**head)
                for name, head in parts.items()
                if name.startswith("refit-")
            }
            locator = Locator(**locator | {"network": networks[locator["network"]]}, refits=refits)
        return Model(
            members=members,
            locator=locator,
            learned=parts["learned"],
            validation_targets=parts["held_out"].pop("targets", None),
            held_out=ModelOutput(held["probabilities"], held["familiarity"]) if (held := parts["held_out"]) else None,
            ood_threshold=manifest["least_familiar"],
            ood_threshold_for_cars=manifest.get("least_familiar_car"),
            **{name: manifest[name] for name in _PLAIN},
        )
    except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
        raise ModelError(f"{folder} is not a whole Curbside model ({error}). Copy it again, or retrain it.") from error


def read_description(folder: Path) -> str:
    try:
        return str(json.loads((folder / MANIFEST).read_bytes())["about"]["description"])
    except (ValueError, KeyError, TypeError):
        return "damaged"
