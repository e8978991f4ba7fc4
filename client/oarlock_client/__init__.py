"""The Python client of Oarlock."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oarlock_client.errors import (
    CancelledError,
    DeadlineExceededError,
    InvalidArgumentError,
    ModelLoadError,
    NotFoundError,
    OarlockError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from oarlock_client.lod import LoDTensor

if TYPE_CHECKING:
    from oarlock_client.aio import AsyncClient
    from oarlock_client.blocking import Client
    from oarlock_client.channel import Tls

__all__ = [
    "AsyncClient",
    "CancelledError",
    "Client",
    "DeadlineExceededError",
    "InvalidArgumentError",
    "LoDTensor",
    "ModelLoadError",
    "NotFoundError",
    "OarlockError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "Tls",
    "UnauthenticatedError",
    "UnavailableError",
]

# Imported lazily: the server library shares this package's errors and LoDTensor, and should not import gRPC.
_LAZY_MODULE_BY_NAME = {"AsyncClient": "aio", "Client": "blocking", "Tls": "channel"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULE_BY_NAME[name]}"), name)
