"""Fitting the check that flags a car whose make is not among a model's classes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from curbside.models.backbone import Backbone
from curbside.models.makes import MAKES, makes_in
from curbside.models.model import MakeCheck

# On four other sources, and with makes held out of training, this margin passed 97% or more of known makes and flagged
# 85% or more of the rest. Bare names did as well as prompts, and adding the classifier's confidence gained nothing.
_MARGIN = 0.018
_TRAINING_SHARE_PASSED = 0.9


def classes_are_makes(class_names: Sequence[str]) -> bool:
    """Whether most classes name a make, alone or with more, as in `Audi` or `Audi A4 2012`."""
    return 2 * sum(bool(makes_in(name)) for name in class_names) > len(class_names)


def embeddings_file(backbone: Backbone) -> Path:
    """Where `scripts/embed_makes.py` stores this backbone's embeddings of `MAKES`."""
    return Path(__file__).with_name("make_embeddings") / f"{backbone.checkpoint.id}.safetensors"


def stored_embeddings(backbone: Backbone) -> np.ndarray | None:
    """The embeddings of `MAKES`, if they ship for this backbone. Computing them would add two seconds to a run."""
    stored = load_file(file) if (file := embeddings_file(backbone)).is_file() else {}
    return np.array([stored[make] for make in MAKES], np.float32) if stored.keys() >= set(MAKES) else None


def make_check_for(class_names: Sequence[str], embeddings: np.ndarray) -> MakeCheck | None:
    """The check with its default margins, given the text embeddings of `MAKES`. None if the classes cover them all."""
    named = [makes_in(name) for name in class_names]
    known = np.isin(MAKES, list(set[str]().union(*named)))
    if known.all():
        return None
    # A class such as `other` may hold any make, so a photo that is put in it is never flagged.
    margins = np.array([_MARGIN if makes else np.inf for makes in named], np.float32)
    return MakeCheck(embeddings[known], embeddings[~known], margins)


def widen_margins(check: MakeCheck, features: np.ndarray, targets: np.ndarray) -> MakeCheck:
    """Widen the margin of each class whose own photos look like another make, such as Rams filed under Dodge."""
    leads, margins = check.lead(features), check.margins.copy()
    for target in np.unique(targets):
        usual_lead = np.quantile(leads[targets == target], _TRAINING_SHARE_PASSED, method="nearest")
        margins[target] = max(margins[target], usual_lead)
    return replace(check, margins=margins)
