"""Runs compiled programs. The run loop is in `interpreter.py`."""

from oarlock.compiler.feed_fetch import with_feed_fetch
from oarlock.compiler.tensor_spec import TensorSpec
from oarlock.config.options import Options
from oarlock.runtime.executor import Executor
from oarlock.runtime.model import Model, load
from oarlock.runtime.prepared_block import PreparedBlock
from oarlock.runtime.scope import Scope

__all__ = ["Executor", "Model", "Options", "PreparedBlock", "Scope", "TensorSpec", "load", "with_feed_fetch"]
