"""Install the third-party programs with which the tests check the server and deploy/, under .venvs/.

A test whose program is absent skips. conda-forge's programs need `micromamba`, and promtool and perf_analyzer need
Debian. A failed installation is reported, and does not stop the others.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

ENVIRONMENTS_DIRECTORY = Path(__file__).resolve().parent.parent / ".venvs"


def create_python_environment(directory: Path, *requirements: str) -> None:
    python = directory / "bin" / "python"
    if uv := shutil.which("uv"):
        subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, directory], check=True)
        subprocess.run([uv, "pip", "install", "--quiet", "--python", python, *requirements], check=True)
    else:
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)


def create_conda_environment(directory: Path, *packages: str) -> None:
    command = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix", str(directory)]
    subprocess.run([*command, *packages], check=True)


def install_programs(directory: Path) -> None:
    create_conda_environment(directory, "prometheus", "grpcurl")


def install_deployment_tools(directory: Path) -> None:
    create_conda_environment(directory, "kustomize", "docker-compose")


def install_schemas(directory: Path) -> None:
    """This package ships the schemas of Kubernetes, so validating needs no cluster."""
    create_python_environment(directory, "kubernetes-validate")


def install_kserve(directory: Path) -> None:
    """The package pins protobuf 6, so this environment also tests Oarlock's client under that version."""
    create_python_environment(directory, "kserve", "protobuf>=6.33,<7")


def install_perf_analyzer(directory: Path) -> None:
    """This is the last tritonclient wheel with a perf_analyzer that runs on Debian 12's glibc."""
    create_python_environment(directory, "--no-deps", "tritonclient==2.41.1", "nvidia-cuda-runtime-cu12")
    unpack_debian_package(directory, "libb64-0d")


def install_promtool(directory: Path) -> None:
    """conda-forge's Prometheus package does not include promtool."""
    unpack_debian_package(directory, "prometheus")


def unpack_debian_package(directory: Path, name: str) -> None:
    with tempfile.TemporaryDirectory() as download_directory:
        subprocess.run(["apt-get", "download", "--quiet=2", name], check=True, cwd=download_directory)
        subprocess.run(["dpkg", "--extract", *Path(download_directory).glob("*.deb"), directory], check=True)


def ensure_environment(name: str, install: Callable[[Path], None]) -> None:
    directory = ENVIRONMENTS_DIRECTORY / name
    if (directory / "installed").exists():
        return
    shutil.rmtree(directory, ignore_errors=True)
    try:
        install(directory)
    except (OSError, subprocess.CalledProcessError) as error:
        shutil.rmtree(directory, ignore_errors=True)
        print(f"Could not install {name}, so its tests will skip: {error}", file=sys.stderr)
    else:
        (directory / "installed").touch()


INSTALLERS = {
    "programs": install_programs,
    "promtool": install_promtool,
    "deployment": install_deployment_tools,
    "schemas": install_schemas,
    "kserve": install_kserve,
    "perf_analyzer": install_perf_analyzer,
}

if __name__ == "__main__":
    for name, install in INSTALLERS.items():
        ensure_environment(name, install)
