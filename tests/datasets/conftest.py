import pytest

from tests.cli.conftest import list_used_gpus, oarlock_command  # noqa: F401
from tests.support import tiny_models


@pytest.fixture(scope="session")
def affine(tmp_path_factory):
    """y = 2x + 2, for rows of 4."""
    return tiny_models.save(tiny_models.affine(), tmp_path_factory.mktemp("affine"))
