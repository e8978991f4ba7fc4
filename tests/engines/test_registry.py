"""Which engine a model's options select."""

from importlib.util import find_spec

import pytest

import oarlock
from oarlock.engines import list_engine_names, select_engines
from oarlock_client.errors import InvalidArgumentError

DIGITS = "examples/models/digits"


@pytest.mark.parametrize(
    ("engine", "expected"),
    [("auto", ("onednn", True)), ("onednn", ("onednn", False)), ("onnxruntime", ("onnxruntime", False))],
)
def test_cpu_engine_selection(engine, expected):
    preferred, reference, is_automatic = select_engines(engine, "cpu")
    assert (preferred.name, is_automatic) == expected
    assert reference.name == "onnxruntime"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "tensorrt"}, f"engine must be one of {', '.join(list_engine_names())}, not 'tensorrt'"),
        ({"engine": "onednn", "device": "cuda"}, "the onednn engine runs on cpu, but device is cuda"),
        *(
            ({"device": name}, "device must be 'cpu', 'cuda' or 'cuda:N'")
            for name in ("cuda:-1", "cuda:x", "tpu", "", 0)
        ),
    ],
)
def test_invalid_engine_or_device_is_rejected(options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        oarlock.load(DIGITS, **options)


@pytest.mark.skipif(find_spec("torch") is not None, reason="PyTorch is installed")
@pytest.mark.parametrize("options", [{"device": "cuda"}, {"engine": "torch"}])
def test_missing_gpu_extra_is_an_error(options):
    with pytest.raises(InvalidArgumentError, match="needs PyTorch; install Oarlock with its `gpu` extra"):
        oarlock.load(DIGITS, **options)
