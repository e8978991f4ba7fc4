"""Imports the modules that define users' custom ops."""

import importlib
from collections.abc import Iterable

from oarlock_client.errors import InvalidArgumentError


def import_plugins(module_names: Iterable[str]) -> None:
    """Accepts only names of installed modules, never paths, so that no file in a model directory runs by accident."""
    for name in module_names:
        if not all(part.isidentifier() for part in name.split(".")):
            raise InvalidArgumentError(f"plugin must be the name of an installed module, such as my_ops, got {name!r}")
        try:
            importlib.import_module(name)
        except Exception as error:  # a user's module may raise anything
            raise InvalidArgumentError(
                f"plugin {name!r} cannot be imported: {type(error).__name__}: {error}"
            ) from error
