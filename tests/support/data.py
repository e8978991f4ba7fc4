"""The public models, reference outputs and sample images in the directory that OARLOCK_TEST_DATA names."""

import os
from pathlib import Path

import numpy as np
import pytest

from oarlock_client import LoDTensor

REPOSITORY = Path(__file__).resolve().parents[2]
CACHE_DIRECTORY = REPOSITORY / ".cache"


def shared(*parts):
    """A path inside the test data, such as `shared("models", "ocr_cls")`. Without the data, the test is skipped."""
    root = os.environ.get("OARLOCK_TEST_DATA")
    if not root:
        pytest.skip("OARLOCK_TEST_DATA is not set to the directory of public models and references")
    return Path(root).resolve().joinpath(*parts)


def reference(model_name):
    """A public model's recorded feeds, and Paddle's outputs for them."""
    with np.load(shared("references", f"{model_name}.npz")) as archive:
        arrays = dict(archive)

    def read_tensors(prefix):
        return {key.removeprefix(prefix): read_tensor(key, prefix) for key in arrays if key.startswith(prefix)}

    def read_tensor(key, prefix):
        lod_prefix = f"lod/{key.removeprefix(prefix)}/"
        lod = [arrays[name] for name in sorted(arrays) if name.startswith(lod_prefix)]
        return LoDTensor(arrays[key], lod) if lod else arrays[key]

    return read_tensors("feed/"), read_tensors("fetch/")
