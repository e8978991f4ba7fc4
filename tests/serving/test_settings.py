import pytest

from oarlock.config.settings_files import read_settings_files, split_settings
from oarlock.serving.servables import TensorSettings
from oarlock.serving.settings import Settings, read_settings
from oarlock.system.cgroups import read_memory_limit
from oarlock_client import InvalidArgumentError, ModelLoadError
from tests.support.data import REPOSITORY


def make_settings(environment=None, **options):
    return read_settings({"paths": ["."]} | options, environment or {})


def test_defaults_are_safe():
    defaults = make_settings()
    assert (defaults.device, defaults.device_slots) == ("cpu", 4)
    assert (defaults.host, defaults.model_control, defaults.max_message_bytes) == ("127.0.0.1", False, 256 << 20)


def test_option_overrides_environment_variable():
    environment = {"OARLOCK_GRPC_PORT": "1", "OARLOCK_HTTP_PORT": "2", "OARLOCK_MAX_RUN_BYTES": "2gib"}
    settings = make_settings(
        environment | {"OARLOCK_ENGINE": "oneDNN", "OARLOCK_THREADS": ""}, grpc_port="3", http_port=None
    )
    assert (settings.grpc_port, settings.http_port, settings.max_run_bytes, settings.engine) == (
        3,
        2,
        2 << 30,
        "onednn",
    )


def test_kubernetes_service_variables_are_ignored():
    links = {"OARLOCK_SERVICE_HOST": "h", "OARLOCK_PORT_8000_TCP_PORT": "8000", "OARLOCK_GRPC_PORT": "tcp://h:9000"}
    assert make_settings(links | {"OARLOCK_PORT": "tcp://h:8000"}) == make_settings()


@pytest.mark.parametrize(
    ("environment", "options", "message"),
    [
        ({"OARLOCK_GRCP_PORT": "1"}, {}, "did you mean 'OARLOCK_GRPC_PORT'"),
        ({"OARLOCK_WORKERS": "many"}, {}, "workers"),
        ({"OARLOCK_TOKEN": ""}, {}, "not empty"),
        ({}, {"http_port": "70000"}, "http_port"),
        ({}, {"http_port": "8001"}, "differ"),
        ({}, {"poll_seconds": "nan"}, "poll_seconds"),
        ({}, {"max_message_bytes": "2GiB"}, "max_message_bytes"),
        ({}, {"engine": "tensorrt"}, "engine must be one of auto, onednn, onnxruntime, torch, not 'tensorrt'"),
        ({"OARLOCK_DEVICE": "tpu"}, {}, "device must be 'cpu', 'cuda' or 'cuda:N'"),
        ({}, {"engine": "onednn", "device": "cuda"}, "onednn engine runs on cpu"),
        ({}, {"device_slots": "0"}, "device_slots"),
        ({}, {"tls_cert": __file__}, "tls_key"),
        ({}, {"paths": ["no/such"]}, "no/such"),
    ],
)
def test_invalid_setting_is_named(environment, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        make_settings(environment, **options)


def test_invalid_token_is_not_quoted():
    with pytest.raises(InvalidArgumentError) as raised:
        make_settings(token="two words")
    assert "two words" not in str(raised.value)


def test_token_file_may_have_bom_and_crlf(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    assert make_settings(token_file=tmp_path / "token").read_bearer_token() == "secret"


def test_every_setting_is_in_the_manual():
    page = (REPOSITORY / "docs/settings.md").read_text()
    options = {"--" + name.replace("_", "-").replace("plugins", "plugin") for name in Settings.model_fields}
    assert {option for option in options if f"`{option}`" not in page} == {"--paths"}


def read_model_settings(tmp_path, content):
    files = [tmp_path / "oarlock.yaml"]
    files[0].write_bytes(content)
    return split_settings(TensorSettings, read_settings_files(files), files)


PLAIN_SETTINGS = "max_batch_size: 8\nengine: onednn\ndisabled_passes: [fc_fuse_pass]\n"


@pytest.mark.parametrize(
    "content",
    [
        PLAIN_SETTINGS.encode(),
        PLAIN_SETTINGS.encode("utf-8-sig"),
        PLAIN_SETTINGS.encode("utf-16"),
        PLAIN_SETTINGS.replace("\n", "\r\n\r\n").encode(),
        PLAIN_SETTINGS.replace("engine: onednn", "Engine: oneDNN  # comment").encode(),
    ],
)
def test_model_settings_accept_any_encoding_and_case(tmp_path, content):
    tensor_settings, options = read_model_settings(tmp_path, content)
    assert (tensor_settings.max_batch_size, options) == (8, {"engine": "onednn", "disabled_passes": ["fc_fuse_pass"]})


def test_size_may_have_unit(tmp_path):
    _, options = read_model_settings(tmp_path, b"compile_cache_bytes: 64MiB\ncache_dir_bytes: 0")
    assert options == {"compile_cache_bytes": 64 << 20, "cache_dir_bytes": 0}


def test_empty_file_sets_nothing(tmp_path):
    assert read_model_settings(tmp_path, b"# nothing yet\n") == (TensorSettings(), {})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"max_bach_size: 2", "did you mean 'max_batch_size'"),
        (b"threads: lots", "threads"),
        (b"threads: 0", "threads"),
        (b"engine: cuda", "engine"),
        (b"compile_cache_bytes: -1", "compile_cache_bytes"),
        (b"Cache_Dir: .", "set OARLOCK_CACHE_DIR"),
        (b"disabled_passes: [no_pass]", "no_pass"),
        (b"threads: 1\nThreads: 2", "more than once"),
        (b"engine=onednn", "key: value"),
        (b"a: [", "oarlock.yaml"),
        (b"[" * 5000, "oarlock.yaml"),
        (b"# caf\xe9\n", "oarlock.yaml"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_file_is_named_with_its_error(tmp_path, content, message):
    with pytest.raises(ModelLoadError, match=message) as raised:
        read_model_settings(tmp_path, content)
    assert "oarlock.yaml" in str(raised.value)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/app", {"pod/memory.max": "1000000", "pod/app/memory.max": "max"}),
        ("4:memory:/pod\n3:cpu:/pod", {"memory/memory.limit_in_bytes": "1000000"}),
    ],
)
def test_memory_limit_is_read_from_cgroup(tmp_path, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert read_memory_limit(tmp_path, tmp_path / "membership") == 1_000_000


def test_unreadable_token_file_is_named(tmp_path):
    (tmp_path / "secret").write_text("open-sesame", "utf-16")
    with pytest.raises(InvalidArgumentError, match="secret: it is not UTF-8"):
        read_settings({"paths": [tmp_path], "token_file": tmp_path / "secret"}, {})
