"""The image that `make test-image` has built, run by buildah."""

import sys

import pytest

from tests.packaging.in_image import IMAGE_STORE
from tests.support.data import REPOSITORY
from tests.support.other_programs import isolated, output, program

pytestmark = pytest.mark.slow


def test_image_serves_models(tmp_path):
    program("buildah")
    if not IMAGE_STORE.exists():
        pytest.skip("scripts/build_image.sh has not built the image")
    # The image listens on every interface and on fixed ports, so it gets its own network namespace.
    assert "passed" in output(*isolated(), sys.executable, "-m", "tests.packaging.in_image", tmp_path, cwd=REPOSITORY)
