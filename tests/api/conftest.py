from concurrent.futures import ThreadPoolExecutor

import pytest

from oarlock.api.grpc import handlers
from tests.support.server import running_server
from tests.support.tiny_models import save_assortment


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by many tests, so each must leave every model loaded."""
    with running_server(save_assortment(tmp_path_factory.mktemp("models")), "--model-control") as server:
        yield server


@pytest.fixture
def executor():
    with ThreadPoolExecutor(300) as executor:
        yield executor


@pytest.fixture
def reads(monkeypatch):
    """An item for each unary gRPC request that a server in this process reads."""
    reads, read_message = [], handlers._read_message
    monkeypatch.setattr(handlers, "_read_message", lambda *arguments: reads.append(1) or read_message(*arguments))
    return reads
