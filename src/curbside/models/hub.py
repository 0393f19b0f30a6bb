"""Finding a pretrained model on disk, or downloading it once."""

import os
import warnings
from pathlib import Path

from curbside.errors import ModelError
from curbside.progress import Progress

_SECONDS_TO_ANSWER = 8


def fetch(name: str, option: str, progress: Progress) -> Path:
    """The folder of a Hugging Face model. One that is on disk already opens no connection."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with warnings.catch_warnings(action="ignore"):  # in a notebook, its progress bars ask for widgets
        from huggingface_hub import get_hf_file_metadata, hf_hub_url, snapshot_download, try_to_load_from_cache

    try:
        weights = try_to_load_from_cache(name, "model.safetensors")
        if isinstance(weights, str):
            return Path(weights).parent
        # Asked first, since the download itself would wait without end on a network that drops packets.
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=_SECONDS_TO_ANSWER)
        progress.note(f"Downloading {name}, once.")
        # The weights go last, since finding them is what says that the download is whole.
        snapshot_download(name, allow_patterns=["*.json", "*.model", "*.txt"])
        return Path(snapshot_download(name, allow_patterns=["*.safetensors"]))
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise ModelError(
            f"Can't download {name} ({cause}). Give a folder that holds it with {option}: "
            f"`hf download {name} --local-dir DIR` makes one, on any machine that is online."
        ) from error
