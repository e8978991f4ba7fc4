"""`oarlock serve`. Its options are the fields of `Settings`, which validates them."""

import inspect
import os
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ByteSize
from pydantic.fields import FieldInfo

from oarlock.serving.logs import configure_logs
from oarlock.serving.settings import ENVIRONMENT_PREFIX, Settings, read_settings

_PATHS_HELP = "A model's directory, a directory of its numbered versions, or a directory of models."
_METAVARS = {"port": "PORT", "bytes": "SIZE", "seconds": "SECONDS", "cert": "FILE", "key": "FILE", "ca": "FILE"}
_METAVARS |= {"file": "FILE"} | dict.fromkeys(("workers", "threads", "versions", "requests", "streams", "slots"), "N")


def command(**options: Any) -> None:
    """Serve models over gRPC and HTTP.

    Each option is also an environment variable: --grpc-port is OARLOCK_GRPC_PORT.
    """
    settings = read_settings(options, os.environ)
    configure_logs(settings)

    from oarlock.api.security import check_tls_files

    check_tls_files(settings)
    if settings.workers > 1:
        from oarlock.process.supervisor import Supervisor

        Supervisor(settings).run()
    else:
        from oarlock.process.lifecycle import create_service, run_server

        run_server(create_service(settings))


def _create_parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    """None stands for "not set", so that the environment and then the field's default apply."""
    flag = name.replace("_", "-")
    annotation: Any
    if name == "paths":
        argument = typer.Argument(
            envvar=f"{ENVIRONMENT_PREFIX}PATHS", help=_PATHS_HELP, metavar="PATH...", show_default=False
        )
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=Annotated[list[Path], argument])
    if field.annotation is bool:
        annotation = Annotated[bool | None, typer.Option(f"--{flag}/--no-{flag}", help=field.description)]
    elif name == "plugins":
        annotation = Annotated[list[str] | None, typer.Option("--plugin", help=field.description, metavar="MODULE")]
    else:
        default = field.default.human_readable() if isinstance(field.default, ByteSize) else field.default
        # KServe passes --model_name.
        option_names = dict.fromkeys((f"--{flag}", "--model_name" if name == "model_name" else f"--{flag}"))
        option = typer.Option(
            *option_names,
            help=field.description,
            metavar=_METAVARS.get(name.rpartition("_")[2], "TEXT"),
            show_default=default is not None and str(default),
        )
        annotation = Annotated[str | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


_parameters = [_create_parameter(name, field) for name, field in Settings.model_fields.items()]
command.__signature__ = inspect.Signature(_parameters)  # type: ignore[attr-defined]
command.__annotations__ = {parameter.name: parameter.annotation for parameter in _parameters}
