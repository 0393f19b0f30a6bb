"""Finding a pretrained model on disk, or downloading it once."""

import os
from pathlib import Path

from curbside.errors import ModelError
from curbside.progress import Progress


def fetch(name: str, advice: str, progress: Progress) -> Path:
    """The folder of a Hugging Face model. One that is on disk already opens no connection."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        weights = try_to_load_from_cache(name, "model.safetensors")
        if isinstance(weights, str):
            return Path(weights).parent
        progress.note(f"Downloading {name}, once.")
        # The weights go last, since finding them is what says that the download is whole.
        snapshot_download(name, allow_patterns=["*.json", "*.model", "*.txt"])
        return Path(snapshot_download(name, allow_patterns=["*.safetensors"]))
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        raise ModelError(f"Can't download {name} ({str(error).strip().splitlines()[0]}). {advice}") from error
