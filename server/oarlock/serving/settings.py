"""The server's settings. Each field is a command-line option and an OARLOCK_* environment variable."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    model_validator,
)

from oarlock.config.settings_files import format_unknown_key, format_validation_error
from oarlock.engines.registry import list_engine_names, resolve_engine_name
from oarlock.formats.hub import is_on_hub
from oarlock.program import HOST, Device
from oarlock_client.errors import InvalidArgumentError

MIB = 1024 * 1024
ENVIRONMENT_PREFIX = "OARLOCK_"

# Kubernetes sets these in every pod once a Service's name starts with "oarlock".
_SERVICE_LINK_NAME = re.compile(r"_SERVICE_(HOST|PORT)|_PORT_\d+_(TCP|UDP|SCTP)")
_SERVICE_LINK_VALUE = re.compile(r"(tcp|udp|sctp)://")
_NON_SETTING_NAME = re.compile(r"OARLOCK_(TEST_\w+|CACHE_DIR|PATHS)")

CaseInsensitive = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
CommaSeparated = BeforeValidator(
    lambda value: " ".join([value] if isinstance(value, str) else value).replace(",", " ").split()
)
DeviceName = Annotated[str, AfterValidator(lambda name: str(Device.parse(name)))]
Port = Annotated[int, Field(ge=0, le=65535)]
Seconds = Annotated[float, Field(ge=0, le=86400)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, protected_namespaces=())

    paths: list[Path]

    host: str = "127.0.0.1"
    """The address to listen on; 0.0.0.0 for every interface."""
    grpc_port: Port = 8001
    """The gRPC port; 0 picks a free one."""
    http_port: Port = 8000
    """The port for HTTP, health and /metrics; 0 picks a free one."""
    workers: int = Field(1, ge=1, le=256)
    """How many processes share the ports and the cores."""
    threads: int | None = Field(None, ge=1, le=4096)
    """Cores to use in all. By default, what the cgroup quota and the affinity mask allow."""
    engine: Annotated[str, CaseInsensitive] = Field(
        "auto", description=f"The engine for models whose oarlock.yaml names none: {', '.join(list_engine_names())}."
    )
    device: DeviceName = str(HOST)
    """The device for models whose oarlock.yaml names none: cpu, cuda or cuda:N."""
    device_slots: int = Field(4, ge=1, le=256)
    """How many requests may run at once on each GPU."""
    tuned: bool = True
    """Use the lower precision that `oarlock tune` saved beside a model, unless its oarlock.yaml says otherwise."""

    plugins: Annotated[list[str], CommaSeparated] = []
    """An installed Python module that defines ops. Repeat the option, or separate several with commas."""

    model_name: str | None = Field(None, pattern=r"^[^/]+$")
    """The name to serve a single model under, instead of its directory's name."""
    keep_versions: int | None = Field(None, ge=1)
    """Serve only this many of each model's newest versions. By default, all."""
    poll_seconds: Seconds = 1.0
    """The interval between scans for changed files; 0 disables them."""
    model_control: bool = False
    """Allow the calls that load and unload models."""

    max_message_bytes: ByteSize = Field(ByteSize(256 * MIB), ge=1024, lt=2048 * MIB)
    """The largest request, such as 64MiB."""
    max_queued_requests: int = Field(128, ge=0, le=4096)
    """How many requests may wait for one model."""
    max_queued_bytes: ByteSize = ByteSize(256 * MIB)
    """How many bytes of requests may wait for one model."""
    max_run_bytes: ByteSize | None = Field(None, gt=0)
    """The memory for all running requests on a device. By default, half of the host's or the GPU's."""
    read_ahead_bytes: ByteSize = Field(ByteSize(64 * 1024), ge=1024, lt=2048 * MIB)
    """How much of a gRPC request may arrive before the server reads it. Raise it for high-latency links."""
    max_streams: int = Field(64, ge=0, le=4096)
    """How many gRPC streams may be open."""
    max_connection_seconds: Seconds = 0
    """Ask a gRPC client to reconnect after this long, so that it finds new replicas; 0 disables that."""
    shutdown_seconds: Seconds = 30.0
    """How long to wait for requests in flight after SIGTERM."""

    tls_cert: FilePath | None = None
    """A PEM certificate chain. With it, both ports accept only TLS."""
    tls_key: FilePath | None = None
    """The PEM key of that certificate."""
    tls_client_ca: FilePath | None = None
    """Require client certificates signed by this PEM certificate authority."""
    token: SecretStr | None = None
    """Require this bearer token. Pass it as an environment variable or a file: other users can read a command line."""
    token_file: FilePath | None = None
    """Require the bearer token in this file."""

    log_level: Annotated[Literal["debug", "info", "warning", "error"], CaseInsensitive] = "info"
    """One of debug, info, warning and error."""
    log_format: Annotated[Literal["auto", "json", "text"], CaseInsensitive] = "auto"
    """Either json or text; auto means text on a terminal."""
    log_requests: bool = False
    """Log every request, and not only a sample of those that fail."""

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        resolve_engine_name(self.engine, Device.parse(self.device))
        if missing_paths := [str(path) for path in self.paths if not (is_on_hub(path) or path.exists())]:
            raise ValueError(f"no such file or directory: {', '.join(missing_paths)}")
        if self.model_name and len(self.paths) > 1:
            raise ValueError(f"model_name requires a single path, got {len(self.paths)}")
        if self.grpc_port == self.http_port != 0:
            raise ValueError(f"grpc_port and http_port must differ, but both are {self.grpc_port}")
        if bool(self.tls_cert) != bool(self.tls_key) or (self.tls_client_ca and not self.tls_cert):
            raise ValueError("TLS needs both tls_cert and tls_key")
        if self.token is not None and self.token_file:
            raise ValueError("set token or token_file, not both")
        if (token := self.read_bearer_token()) is not None and not re.fullmatch(r"[!-~]+", token):
            raise ValueError("the token must be one word of ASCII characters, and not empty")
        return self

    def read_bearer_token(self) -> str | None:
        if self.token_file:
            try:
                return self.token_file.read_text("utf-8-sig").strip()
            except (OSError, UnicodeError) as error:
                reason = getattr(error, "strerror", "it is not UTF-8")
                raise ValueError(f"cannot read the token in {self.token_file}: {reason}") from None
        return None if self.token is None else self.token.get_secret_value().strip()


def read_settings(options: Mapping[str, Any], environment: Mapping[str, str]) -> Settings:
    """Settings from the options that are not None, and for the rest from the environment."""
    field_names = {ENVIRONMENT_PREFIX + field.upper(): field for field in Settings.model_fields}
    values = {}
    for variable, value in environment.items():
        name = variable.upper()
        if not name.startswith(ENVIRONMENT_PREFIX) or _NON_SETTING_NAME.fullmatch(name):
            continue
        if _SERVICE_LINK_NAME.search(name) or _SERVICE_LINK_VALUE.match(value):
            continue
        if name not in field_names:
            raise InvalidArgumentError(format_unknown_key(variable, field_names))
        if value or name == "OARLOCK_TOKEN":  # an empty secret must be an error, and not disable authentication
            values[field_names[name]] = value
    try:
        return Settings.model_validate(values | {key: value for key, value in options.items() if value is not None})
    except ValidationError as error:
        raise InvalidArgumentError(format_validation_error(error)) from None
