import shutil

import pytest

from tests.cli.conftest import oarlock_command  # noqa: F401
from tests.tuning.models import DIGITS


@pytest.fixture
def digits(tmp_path):
    return shutil.copytree(DIGITS, tmp_path / "digits")
