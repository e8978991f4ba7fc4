"""Oarlock as users install it: into a new environment, used from outside the checkout. This needs the registry."""

import os
import subprocess
import sys

import pytest

from tests.support import tiny_models
from tests.support.data import REPOSITORY
from tests.support.other_programs import output, program
from tests.support.server import running_server

pytestmark = pytest.mark.slow

CLIENT_SCRIPT = """
import importlib.util, sys, numpy, oarlock_client
assert oarlock_client.__file__.startswith(sys.prefix)
print(oarlock_client.Client(sys.argv[1]).run("affine", {"x": numpy.ones((1, 4), "float32")})["y"].sum())
print(*[name for name in ("oarlock", "onnxruntime", "openvino", "paddle") if importlib.util.find_spec(name)])
"""


@pytest.fixture
def install_oarlock(tmp_path, monkeypatch):
    """Installs a wheel of the working tree, or its last commit, and returns the environment's bin directory."""
    uv = REPOSITORY / ".venv/bin/uv"
    uv = uv if uv.exists() else program("uv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def install_oarlock(method, subdirectory=""):
        source = f"git+{REPOSITORY.as_uri()}" + (f"#subdirectory={subdirectory}" if subdirectory else "")
        if method == "wheel":
            output(uv, "build", "--wheel", "--out-dir", "dist", REPOSITORY / subdirectory)
            [source] = (tmp_path / "dist").glob("*.whl")
        elif subprocess.run([program("git"), "-C", REPOSITORY, "rev-parse"], capture_output=True).returncode:
            pytest.skip("this is not a git checkout")
        output(uv, "venv", "--python", sys.executable, "venv")
        output(uv, "pip", "install", "--python", "venv", source)
        return tmp_path / "venv/bin"

    return install_oarlock


@pytest.fixture
def model_directory(tmp_path):
    return tiny_models.save(tiny_models.affine(), tmp_path / "affine")


@pytest.mark.parametrize("method", ["wheel", "git"])
def test_server_works_without_extras(install_oarlock, model_directory, method, monkeypatch):
    bin_directory = install_oarlock(method)
    monkeypatch.setattr("tests.support.server.SERVE", [bin_directory / "oarlock", "serve"])
    with running_server(model_directory) as server:
        stdout = output(bin_directory / "python", "-c", CLIENT_SCRIPT, server.grpc_address)
        assert server.http.get("/").is_success  # the page's files are package data, which a wheel could omit
    assert stdout.split() == ["16.0", "oarlock", "onnxruntime", "openvino"]
    command = [bin_directory / "oarlock", "run", model_directory, "-i", os.curdir, "-o", "out.jsonl"]
    assert "its `data` extra" in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.parametrize("method", ["wheel", "git"])
def test_client_works_without_server_package(install_oarlock, model_directory, method):
    bin_directory = install_oarlock(method, "client")
    with running_server(model_directory) as server:
        assert output(bin_directory / "python", "-c", CLIENT_SCRIPT, server.grpc_address).split() == ["16.0"]
