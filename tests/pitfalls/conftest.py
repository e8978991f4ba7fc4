"""Faults that users reported in other deployments of Paddle and OpenVINO, each tested through a real server.

Two more have files of their own: files replaced under load in tests/api/test_reload.py, and work for clients that
have disconnected in tests/api/test_queueing.py.
"""

from contextlib import ExitStack

import pytest

from tests.support import tiny_models
from tests.support.gated import gated_server


@pytest.fixture
def serve(tmp_path):
    """Serve programs, by name, on the oneDNN path. That is where most of these faults were found."""

    def start_server(settings=None, **programs):
        for name, program in programs.items():
            tiny_models.save(program, tmp_path / name, settings)
        return stack.enter_context(gated_server(tmp_path, engine="onednn"))

    with ExitStack() as stack:
        yield start_server
