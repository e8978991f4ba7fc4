import json
import subprocess
import sys

import pytest

from tests.support.data import REPOSITORY

QUICK_CASES = [("read", "fluid", 700), ("read", "pdmodel", 700), ("read", "pir", 700)]
QUICK_CASES += [("load", "pdmodel", 100), ("load", "pir", 200)]
SLOW_CASES = [
    pytest.param(stage, file_format, 20 * seed_count, marks=pytest.mark.slow)
    for stage, file_format, seed_count in QUICK_CASES
]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
@pytest.mark.parametrize(("stage", "file_format", "seed_count"), QUICK_CASES + SLOW_CASES)
def test_mutated_model_is_accepted_or_raises_oarlock_error(stage, file_format, seed_count):
    command = [sys.executable, "-m", "tests.formats.fuzz", stage, file_format, "0", str(seed_count)]
    process = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stderr[process.stderr.rfind("seed ") :]
    outcomes = json.loads(process.stdout)
    assert min(outcomes["accepted"], outcomes["rejected"]) > seed_count // 50
