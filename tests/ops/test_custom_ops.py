"""User-defined ops and plugins."""

import copy
import runpy

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import oarlock
from oarlock.ops import registry
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.settings import read_settings
from oarlock_client.errors import InvalidArgumentError, ModelLoadError
from tests.support.answers import assert_same_answers, in_order
from tests.support.data import REPOSITORY, shared
from tests.support.programs import run_op


@pytest.fixture(autouse=True)
def isolated_registry(monkeypatch):
    monkeypatch.setattr(
        registry, "_definitions", {name: copy.copy(variants) for name, variants in registry.get_definitions().items()}
    )


def register_gap_lowering():
    runpy.run_path(str(REPOSITORY / "examples" / "custom_op.py"))


def register_gap_kernel():
    @oarlock.kernel("gap", ignores=["test_attr1", "test_attr2"])
    def gap(x: oarlock.Array) -> oarlock.Array:
        return x.mean((2, 3), keepdims=True)


def compute_reference_output(weights, x):
    for conv in ("conv2d_0", "conv2d_1"):
        patches = sliding_window_view(x, (3, 3), (2, 3))
        x = np.einsum("nchwij,ocij->nohw", patches, weights[f"{conv}.w_0"]) + weights[f"{conv}.b_0"][:, None, None]
    return x.mean((2, 3)).ravel() @ weights["linear_0.w_0"] + weights["linear_0.b_0"]


@pytest.mark.parametrize("engine", ["onednn", "onnxruntime"])
@pytest.mark.parametrize("register_gap", [register_gap_lowering, register_gap_kernel])
def test_custom_gap_op_matches_numpy_reference(register_gap, engine):
    register_gap()
    model = oarlock.load(shared("models", "custom_op_gap"), engine=engine)
    x = np.random.default_rng(0).standard_normal((32, 3, 7, 7), np.float32)
    assert_same_answers(in_order(model.run({"x": x})), [compute_reference_output(model.program.weights, x)])


def test_user_definition_overrides_built_in_and_rejects_unhandled_attribute():
    @oarlock.lowers("relu")
    def relu(g: oarlock.Builder, x: oarlock.Value, *, floor: float = 0.0) -> oarlock.Value:
        return g.Max(x, floor)

    x = np.array([0, 3], np.float32)
    assert run_op("relu", {"X": x}, floor=2.0)[0].tolist() == [2, 3]
    with pytest.raises(ModelLoadError, match="ceiling"):
        run_op("relu", {"X": x}, ceiling=2.0)


def test_server_imports_configured_plugins(tmp_path, monkeypatch):
    source = "import oarlock\n@oarlock.lowers('twice')\ndef twice(g, x: oarlock.Value): return x * 2"
    (tmp_path / "doubling_ops.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    InferenceService(read_settings({"paths": [tmp_path]}, {"OARLOCK_PLUGINS": "json, doubling_ops"}))
    assert run_op("twice", {"X": np.array([4])})[0].tolist() == [8]


@pytest.mark.parametrize(
    ("plugin", "message"), [("no_such_ops", "cannot be imported"), ("./ops.py", "installed module")]
)
def test_plugin_that_is_not_importable_module_is_rejected(tmp_path, plugin, message):
    with pytest.raises(InvalidArgumentError, match=message):
        InferenceService(read_settings({"paths": [tmp_path], "plugins": [plugin]}, {}))
