"""The `oarlock` command."""

import os
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from oarlock_client.errors import OarlockError

# Each is a module of this package with a function `command`. Only the selected one is imported.
COMMANDS = [
    "serve",
    "run",
    "inspect",
    "profile",
    "optimize",
    "tune",
]


def build_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_handle_global_options)
    for name in names:
        app.command(name)(import_module(f"{__name__}.{name}").command)
    return app


def main() -> None:
    selected_commands = [name for name in sys.argv[1:2] if name in COMMANDS]
    try:
        if selected_commands not in (
            [],
            ["serve"],
        ):  # the server has a setting for this, and imports them in each worker
            from oarlock.ops.plugins import import_plugins

            import_plugins(os.environ.get("OARLOCK_PLUGINS", "").replace(",", " ").split())
        build_app(selected_commands or COMMANDS)(prog_name="oarlock")
    except OarlockError as error:
        sys.exit(f"oarlock: {error}")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"oarlock {version('oarlock')}")
        raise typer.Exit


def _handle_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Serve and run PaddlePaddle inference programs on CPUs and GPUs, without Paddle."""
