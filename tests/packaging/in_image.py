"""The checks that test_image.py runs inside its network namespace."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from tests.support import tiny_models
from tests.support.data import CACHE_DIRECTORY, REPOSITORY
from tests.support.server import Endpoints, wait_until

IMAGE_STORE = CACHE_DIRECTORY / "image"
BUILDAH = ["buildah", "--storage-driver", "vfs", "--root", IMAGE_STORE / "layers", "--runroot", IMAGE_STORE / "run"]


class Container(Endpoints):
    """buildah has no read-only root, so every directory that the image's user could write to is mounted read-only."""

    grpc_address, http_address = "127.0.0.1:8001", "127.0.0.1:8000"

    def __init__(self, name, empty_directory):
        self.config = json.loads(subprocess.check_output([*BUILDAH, "inspect", name]))["Docker"]["config"]
        self._name = name
        self._mounts = [f"--volume={empty_directory}:{directory}:ro" for directory in ("/tmp", "/var/tmp", "/run/lock")]

    def make_command(self, *command, options=()):
        return [*BUILDAH, "run", "--isolation=chroot", *self._mounts, *options, self._name, "--", *command]

    def read_stdout(self, *command):
        return subprocess.run(self.make_command(*command), stdout=subprocess.PIPE, text=True).stdout

    def is_healthy(self):
        command = self.make_command(*self.config["Healthcheck"]["Test"][1:])
        return subprocess.run(command, capture_output=True).returncode == 0

    @contextmanager
    def run_server(self, *options):
        command = self.make_command(*self.config["Entrypoint"], *self.config["Cmd"], options=options)
        with subprocess.Popen(["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *command]) as process:
            wait_until(lambda: process.poll() is not None or self.is_healthy())
            server = psutil.Process(process.pid).children(recursive=True)[-1]
            try:
                assert server.uids().effective == 10001
                yield
            finally:
                self.disconnect()
                server.terminate()
        assert process.returncode == 0


def check_container(container, temporary_directory):
    assert container.read_stdout("find", "/", "-xdev", "-writable", "(", "-type", "d", "-o", "-type", "f", ")") == ""
    executables = container.read_stdout("sh", "-c", "for name in cc gcc g++ ld oarlock; do command -v $name; done")
    assert executables.split() == ["/opt/oarlock/bin/oarlock"]
    packages = container.read_stdout("sh", "-c", "ls /opt/oarlock/lib/*/site-packages")
    assert "paddle" not in packages
    assert "torch" not in packages
    import_images_extra = "import cv2, PIL.Image, pyclipper, oarlock.pipelines; print('imported')"
    assert container.read_stdout("python", "-c", import_images_extra) == "imported\n"
    assert not container.is_healthy()

    digits = np.loadtxt(REPOSITORY / "examples/models/digits/held_out.csv", "float32", delimiter=",")
    with container.run_server():
        feeds = {"image": digits[:, 1:].reshape(-1, 1, 8, 8) / 16}
        probabilities = container.client.run("digits", feeds)["probabilities"]
        assert probabilities.argmax(1).tolist() == digits[:, 0].tolist()
        assert container.metric("oarlock_requests_total", model="digits", code="OK") == 1
        assert container.metric("oarlock_run_slots") == 1

    models_directory = tiny_models.save(tiny_models.affine(), temporary_directory / "models/affine").parent
    subprocess.run(["chmod", "-R", "a+rX", models_directory], check=True)
    with container.run_server(f"--volume={models_directory}:/models:ro"):
        assert [model.name for model in container.client.list_models()] == ["affine"]
        assert container.client.run("affine", {"x": np.ones((1, 4), "float32")})["y"].tolist() == [[4] * 4]


def main(temporary_directory):
    (temporary_directory / "empty").mkdir()
    name = subprocess.check_output([*BUILDAH, "from", "--pull-never", "localhost/oarlock"], text=True).strip()
    try:
        check_container(Container(name, temporary_directory / "empty"), temporary_directory)
    finally:
        subprocess.run([*BUILDAH, "rm", name], check=True)
    print("passed")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
