"""Model paths of the form `hf://ORG/NAME[@REVISION][/PATH]`, which name a repository on the Hugging Face Hub."""

import functools
import os
import re
from pathlib import Path

from oarlock_client.errors import ModelLoadError

_PREFIX = re.compile(r"hf:/+", re.IGNORECASE)  # pathlib collapses the two slashes into one
_ADDRESS = re.compile(r"(?P<repository>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?(/+(?P<subpath>.*))?")
# Weights for other frameworks, and training checkpoints.
_IGNORED_FILE_PATTERNS = ["*.safetensors", "*.onnx", "*.bin", "*.pt", "*.pth", "*.pdparams"]


def is_on_hub(path: str | os.PathLike[str]) -> bool:
    return _PREFIX.match(os.fspath(path)) is not None


def hub_name(path: str | os.PathLike[str]) -> str:
    """The default model name for a hub path. The download directory is named after a commit, so it cannot be used."""
    address = _parse_address(path)
    return Path(address["subpath"] or address["repository"]).name


def local_path(path: str | os.PathLike[str]) -> Path:
    """The local path of the files, after downloading them if `path` is on the hub."""
    if not is_on_hub(path):
        return Path(path)
    address = _parse_address(path)
    return _download_snapshot(address["repository"], address["revision"]) / (address["subpath"] or "")


def _parse_address(path: str | os.PathLike[str]) -> re.Match[str]:
    address_text = _PREFIX.sub("", os.fspath(path), count=1)
    if (address := _ADDRESS.fullmatch(address_text)) is None or ".." in address_text.split("/"):
        raise ModelLoadError(f"hf://{address_text}: expected hf://ORG/NAME, optionally followed by @REVISION and /PATH")
    return address


@functools.cache
def _download_snapshot(repository: str, revision: str | None) -> Path:
    """Queries the hub once per process and repository. Falls back to the cached copy if the hub is unreachable."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        from huggingface_hub import constants, snapshot_download
    except ImportError:
        raise ModelLoadError("hf:// paths need huggingface_hub; install Oarlock with its `hub` extra") from None
    constants.HF_HUB_DISABLE_TELEMETRY = True  # in case the library read the environment at an earlier import
    try:
        snapshot_directory = snapshot_download(repository, revision=revision, ignore_patterns=_IGNORED_FILE_PATTERNS)
    except Exception as error:  # its errors, and its HTTP library's, share no base class
        raise ModelLoadError(f"hf://{repository}: cannot be downloaded: {error}") from error
    return Path(snapshot_directory)
