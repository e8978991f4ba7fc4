"""A plugin that installs the fake GPU engine in a command and in its Ray actors."""

from oarlock.engines import register_engine
from tests.cli.fake_gpu import FakeGpuEngine

register_engine(FakeGpuEngine)
