"""The public names that a Paddle Serving export gives to a model's inputs and outputs."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from google.protobuf import text_format

from oarlock.serving.serving_conf_pb2 import ServingConf
from oarlock_client.errors import ModelLoadError

_FILE_NAME = "serving_server_conf.prototxt"


def read_aliases(
    directory: Path, input_names: Sequence[str], output_names: Sequence[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The public name of each input and of each output: its alias in the file, or else its variable's name."""
    file, conf = directory / _FILE_NAME, ServingConf()
    try:
        if file.is_file():
            text_format.Parse(file.read_text("utf-8-sig"), conf, allow_unknown_field=True)
        return _map_public_names(input_names, conf.feed_var), _map_public_names(output_names, conf.fetch_var)
    except (OSError, ValueError, text_format.ParseError) as error:
        raise ModelLoadError(f"{file}: {error}") from None


def _map_public_names(names: Sequence[str], variables: Iterable[ServingConf.Variable]) -> dict[str, str]:
    aliases = {variable.name: variable.alias_name for variable in variables}
    public_names = {name: aliases.get(name) or name for name in names}
    if len(set(public_names.values())) < len(public_names):
        raise ValueError(f"two variables have the same alias: {public_names}")
    return public_names
