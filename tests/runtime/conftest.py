import pytest

import oarlock
from tests.runtime.programs import FAST_OPTIONS


@pytest.fixture
def executor():
    with oarlock.Executor(**FAST_OPTIONS) as executor:
        yield executor


@pytest.fixture
def op_by_op_executor():
    """An executor in which every op's result passes through the scope."""
    with oarlock.Executor(**FAST_OPTIONS, op_by_op=True, passes=False) as executor:
        yield executor
