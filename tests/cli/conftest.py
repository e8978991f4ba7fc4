import sys

import pytest

from oarlock.cli import main
from oarlock.engines import registry
from oarlock.program import HOST
from tests.cli.fake_gpu import FakeGpuEngine


class CommandResult:
    def __init__(self, exit_code, output):
        self.error = exit_code if isinstance(exit_code, str) else ""
        self.exit_status = 1 if self.error else exit_code or 0
        self.output = output


@pytest.fixture
def oarlock_command(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["oarlock", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code, capsys.readouterr().out)

    return run_command


@pytest.fixture
def list_used_gpus(monkeypatch):
    """Provides two fake GPUs. The function returns those that a model has used."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setitem(registry._engine_types, FakeGpuEngine.name, FakeGpuEngine)
    monkeypatch.setattr(registry, "_engines", {})
    return lambda: [str(engine.device) for engine in registry.list_active_engines() if engine.device != HOST]
