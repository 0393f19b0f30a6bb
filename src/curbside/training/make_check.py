"""Fits the check that flags a car whose make is not among a model's classes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from curbside.models.backbone import Backbone
from curbside.models.makes import MAKES, find_makes
from curbside.models.model import MakeCheck

# On four other sources, and with makes held out of training, this margin passed 97% or more of known makes and flagged
# 85% or more of the rest. Bare names did as well as prompts, and adding the classifier's confidence gained nothing.
_MARGIN = 0.018
_TRAINING_SHARE_PASSED = 0.9


def classes_are_makes(class_names: Sequence[str]) -> bool:
    """Return whether most classes name a make, alone or with more, as in `Audi` or `Audi A4 2012`."""
    return 2 * sum(bool(find_makes(name)) for name in class_names) > len(class_names)


def embeddings_file(backbone: Backbone) -> Path:
    """Return the file in which `scripts/embed_makes.py` stores this backbone's embeddings of `MAKES`."""
    return Path(__file__).with_name("make_embeddings") / f"{backbone.checkpoint.id}.safetensors"


def stored_embeddings(backbone: Backbone) -> np.ndarray | None:
    """Return the text embeddings of `MAKES` if they ship for this backbone, which saves a run two seconds."""
    file = embeddings_file(backbone)
    stored = load_file(file) if file.is_file() else {}
    return np.array([stored[make] for make in MAKES], np.float32) if stored.keys() >= set(MAKES) else None


def build_make_check(class_names: Sequence[str], embeddings: np.ndarray) -> MakeCheck | None:
    """Build the check from the text embeddings of `MAKES`, or return None if the classes name every make."""
    makes_by_class = [find_makes(name) for name in class_names]
    is_known = np.isin(MAKES, list(set[str]().union(*makes_by_class)))
    if is_known.all():
        return None
    # A class such as `other` may hold any make, so a photo that is put in it is never flagged.
    margins = np.array([_MARGIN if makes else np.inf for makes in makes_by_class], np.float32)
    return MakeCheck(embeddings[is_known], embeddings[~is_known], margins)


def widen_margins(check: MakeCheck, embeddings: np.ndarray, targets: np.ndarray) -> MakeCheck:
    """Widen the margin of each class whose own photos look like another make, such as Rams filed under Dodge."""
    leads, margins = check.lead(embeddings), check.margins.copy()
    for target in np.unique(targets):
        usual_lead = np.quantile(leads[targets == target], _TRAINING_SHARE_PASSED, method="nearest")
        margins[target] = max(margins[target], usual_lead)
    return replace(check, margins=margins)
