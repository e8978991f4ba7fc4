"""The client runs without the server's dependencies, under protobuf 6 and 7."""

import os
import subprocess
import sys
import tomllib

import pytest

from tests.support import tiny_models
from tests.support.data import REPOSITORY
from tests.support.gated import gated_server

CLIENT_SCRIPT = """
import importlib.abc, sys

class UndeclaredImportBlocker(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in {"oarlock_client", "grpc", "google", "numpy", "typing_extensions", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, UndeclaredImportBlocker())
import google.protobuf, numpy, oarlock_client
outputs = oarlock_client.Client(sys.argv[1]).run("affine", {"x": numpy.ones((20_000, 4), "float32")})
print(google.protobuf.__version__.partition(".")[0], outputs["y"].mean())
"""  # noqa: E501


@pytest.mark.parametrize(
    ("protobuf_major", "python"), [(6, REPOSITORY / ".venvs/kserve/bin/python"), (7, sys.executable)]
)
def test_client_imports_only_declared_dependencies(tmp_path, protobuf_major, python):
    if not os.path.exists(python):
        pytest.skip("scripts/install_test_clients.py creates the protobuf 6 environment")
    dependencies = tomllib.loads((REPOSITORY / "client/pyproject.toml").read_text())["project"]["dependencies"]
    assert [requirement.partition(">")[0] for requirement in dependencies] == ["grpcio", "numpy", "protobuf"]
    with gated_server(tiny_models.save(tiny_models.affine(), tmp_path / "affine")) as server:
        environment = os.environ | {"PYTHONPATH": str(REPOSITORY / "client")}
        stdout = subprocess.check_output([python, "-c", CLIENT_SCRIPT, server.grpc_address], env=environment, text=True)
    assert stdout.split() == [str(protobuf_major), "4.0"]
