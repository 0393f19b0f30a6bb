"""Finds a pretrained model on disk, or downloads it from the Hugging Face hub once."""

import os
import warnings
from contextlib import suppress
from pathlib import Path

from curbside.errors import ModelError
from curbside.formatting import first_line
from curbside.models.checkpoint import METADATA_PATTERNS, Checkpoint
from curbside.progress import Progress

# The commit of each model that Curbside or its manual names, so that every machine gets the same weights.
PINNED_REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
_TIMEOUT_SECONDS = 8


def download_model(name: str, option: str, progress: Progress) -> Path:
    """Return the folder of a Hugging Face model. A model that is complete on disk opens no connection.

    `name` is a folder, a repository, or `repository@revision` with a commit, tag or branch. `option` is the
    command-line option that error messages tell the user to set.
    """
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    repository, _, requested = name.partition("@")
    revision = requested or PINNED_REVISIONS.get(repository, "main")
    if folder := _complete_snapshot(repository, revision):
        return folder
    try:
        folder = _download(repository, revision, progress)
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        # Other programs cache the main branch, which may be at another commit than the pinned one.
        if not requested and (folder := _complete_snapshot(repository, "main")):
            progress.note(f"Can't download {name} at its pinned revision, so the cached {folder.name[:7]} is used.")
            return folder
        raise ModelError(
            f"Can't download {name} ({first_line(error)}). Give a folder that holds it with {option}: "
            f"`hf download {repository} --revision {revision} --local-dir DIR` makes one, on a machine that is online."
        ) from error
    if missing := Checkpoint(name, folder).missing_files():
        raise ModelError(f"{name} has no {' and no '.join(missing)}. Choose another model with {option}.")
    return folder


def cached_models() -> dict[str, int]:
    """Return the size in bytes of each image model that is complete in the hub's cache, and so works offline."""
    with warnings.catch_warnings(action="ignore"):
        from huggingface_hub import CacheNotFound, scan_cache_dir

    try:
        repositories = scan_cache_dir().repos
    except CacheNotFound:
        return {}
    sizes = {}
    for repository in sorted(repositories, key=lambda repository: repository.repo_id):
        with suppress(ModelError):  # The cache also holds data sets and other programs' models.
            snapshots = [Checkpoint(repository.repo_id, revision.snapshot_path) for revision in repository.revisions]
            if not all(snapshot.missing_files() for snapshot in snapshots):
                sizes[repository.repo_id] = repository.size_on_disk
    return sizes


def _complete_snapshot(repository: str, revision: str) -> Path | None:
    """Return the revision's folder in the cache, unless it lacks a file that the model needs."""
    with warnings.catch_warnings(action="ignore"):  # In a notebook, the import warns about missing widgets.
        from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(repository, "config.json", revision=revision)
    except ValueError:  # The name is invalid, which the download then reports.
        return None
    if isinstance(config, str) and not Checkpoint(repository, Path(config).parent).missing_files():
        return Path(config).parent
    return None


def _download(repository: str, revision: str, progress: Progress) -> Path:
    """Download the revision's metadata and safetensors weights into the hub's cache, and return their folder."""
    with warnings.catch_warnings(action="ignore"):
        from huggingface_hub import get_hf_file_metadata, hf_hub_url, snapshot_download

    # This request has a timeout, whereas the download itself would wait forever on a network that drops packets.
    get_hf_file_metadata(hf_hub_url(repository, "config.json", revision=revision), timeout=_TIMEOUT_SECONDS)
    progress.note(f"Downloading {repository}, once.")
    patterns = list(METADATA_PATTERNS)
    folder = Path(snapshot_download(repository, revision=revision, allow_patterns=patterns, ignore_patterns="*/*"))
    # The weights go last, so that an interrupted download never looks complete. The folder is named for its commit.
    weights = [file.name for file in Checkpoint(repository, folder).weight_files()]
    snapshot_download(repository, revision=folder.name, allow_patterns=weights)
    return folder
