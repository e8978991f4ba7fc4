"""The peers' Python environments, created under .venvs/ from lock files on first use."""

import subprocess
import sys
from pathlib import Path

from tests.support.data import REPOSITORY

PEER_LOCK_DIRECTORY = Path(__file__).with_name("requirements")
PADDLE_LOCK_DIRECTORY = REPOSITORY / "requirements"


def ensure_python(name):
    """The interpreter of the environment `name`, which is installed first if it does not exist."""
    directory = REPOSITORY / ".venvs" / name
    python = directory / "bin" / "python"
    if not python.exists():
        lock_files = (PEER_LOCK_DIRECTORY / f"{name}.txt", PADDLE_LOCK_DIRECTORY / f"{name}.txt")
        lock_file = next(path for path in lock_files if path.exists())
        print(f"Installing {lock_file.relative_to(REPOSITORY)} into {directory.relative_to(REPOSITORY)}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        try:
            subprocess.run([python, "-m", "pip", "install", "--quiet", "--requirement", lock_file], check=True)
        except BaseException:
            python.unlink()  # so that the next run retries the installation
            raise
    return python


def site_packages(name):
    return next(ensure_python(name).parents[1].glob("lib/*/site-packages"))
