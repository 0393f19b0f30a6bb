"""Store the default backbone's text embeddings of the makes' names, so that training needn't compute them.

Usage: embed_makes.py
"""

import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from curbside import Settings
from curbside.models.backbone import Backbone
from curbside.models.makes import MAKES
from curbside.progress import SILENT
from curbside.training.make_check import embeddings_file

with tempfile.TemporaryDirectory() as cache:
    backbone = Backbone.from_settings(Settings(), Path(cache), SILENT)
    embeddings = backbone.embed_texts(list(MAKES)).astype(np.float16)
    embeddings_file(backbone).write_bytes(save(dict(zip(MAKES, embeddings, strict=True))))
