"""The contract of a compiled graph, on each CPU engine."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from oarlock.engines import CompileOptions, EngineError, get_engine
from oarlock.ops import Builder, TensorType
from oarlock.ops.lowering.export import export
from oarlock_client.errors import InvalidArgumentError
from tests.support import tiny_models

ENGINES = ["onednn", "onnxruntime"]
RNG = np.random.default_rng(0)
WEIGHT = RNG.standard_normal((64, 64)).astype("float32")


def compile_matmul(engine, declared_row_count=None, options=None):
    """The graph's outputs are x @ WEIGHT, twice, and x itself."""
    g = Builder()
    x = g.input("x", TensorType.of("float32", (declared_row_count, 64)))
    y = g.MatMul(x, WEIGHT)
    return get_engine(engine).compile_graph(export(g, [y, y, x]), options or CompileOptions())


def make_rows(row_count):
    return RNG.standard_normal((row_count, 64)).astype("float32")


@pytest.mark.parametrize("declared_row_count", [None, 4])
@pytest.mark.parametrize("engine", ENGINES)
def test_outputs_are_float32_and_share_no_buffers(engine, declared_row_count):
    compiled, x = compile_matmul(engine, declared_row_count), make_rows(4)
    original = x.copy()
    first, duplicate, passthrough = compiled.run([x])
    compiled.run([make_rows(4)])

    np.testing.assert_allclose(first, original.astype("float64") @ WEIGHT, atol=2e-5)  # bfloat16's error is 1e-2
    first += 1
    passthrough += 1
    np.testing.assert_allclose(duplicate, original @ WEIGHT, atol=2e-5)
    np.testing.assert_array_equal(x, original)


@pytest.mark.parametrize("engine", ENGINES)
def test_read_only_and_strided_inputs_are_accepted(engine):
    compiled, x = compile_matmul(engine), make_rows(6)
    for array in (np.frombuffer(x.tobytes(), "float32").reshape(6, 64), np.asfortranarray(x), x[::-2]):
        np.testing.assert_array_equal(compiled.run([array])[2], array)


@pytest.mark.parametrize("engine", ENGINES)
def test_graph_stays_usable_after_invalid_input(engine):
    compiled, x = compile_matmul(engine), make_rows(2)
    for invalid_input in (x[:, :5], x.astype("int32"), x[None]):
        with pytest.raises(EngineError):
            compiled.run([invalid_input])
    np.testing.assert_array_equal(compiled.run([x])[2], x)


@pytest.mark.parametrize("options", [CompileOptions(2), CompileOptions(1, 2)])
@pytest.mark.parametrize("engine", ENGINES)
def test_concurrent_runs_get_separate_results(engine, options):
    compiled, inputs = compile_matmul(engine, options=options), [make_rows(1 + index % 5) for index in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for x, (y, _, _) in zip(inputs, pool.map(lambda x: compiled.run([x]), inputs), strict=True):
            np.testing.assert_allclose(y, x @ WEIGHT, atol=1e-4)


@pytest.mark.parametrize(("declared_row_count", "row_count"), [(2, 6), (None, 5), (None, 2)])
def test_split_run_concatenates_parts_in_order(declared_row_count, row_count):
    x = make_rows(row_count)
    y, duplicate, passthrough = compile_matmul("onednn", declared_row_count, CompileOptions(1, 2)).run_split(
        [x], declared_row_count
    )
    np.testing.assert_allclose(y, x @ WEIGHT, atol=1e-4)
    np.testing.assert_array_equal(duplicate, y)
    np.testing.assert_array_equal(passthrough, x)


def make_single_op_model(op_type, slots, weight_shape, declared_shape, threads):
    outputs = {"Output" if op_type == "conv2d" else "Out": "y"}
    ops, weights = [(op_type, slots, outputs, {})], {"w": np.ones(weight_shape, "float32")}
    program = tiny_models.build({"x": ("float32", declared_shape)}, ops, {"y": ("float32", declared_shape)}, weights)
    return oarlock.Model(program, engine="onednn", threads=threads, warm_up=False)


@pytest.mark.parametrize("backoff_factor", [0, 1e9], ids=["recompiled", "recompilation deferred"])
@pytest.mark.parametrize("threads", [1, 2])
def test_shape_error_does_not_affect_later_runs(threads, backoff_factor, monkeypatch):
    monkeypatch.setattr("oarlock.engines.onednn.compilation._RECOMPILE_BACKOFF_FACTOR", backoff_factor)
    model = make_single_op_model("conv2d", {"Input": "x", "Filter": "w"}, (2, 3, 1, 1), (-1, -1, 4, 4), threads)
    for _ in range(3):
        np.testing.assert_array_equal(model.run({"x": np.ones((1, 3, 4, 4), "f")})["y"], np.full((1, 2, 4, 4), 3))
        with pytest.raises(InvalidArgumentError, match=r"'x' \[1, 2, 4, 4\].*channels"):
            model.run({"x": np.ones((1, 2, 4, 4), "f")})


@pytest.mark.parametrize("column_count", [3, 6])
def test_matmul_rejects_mismatched_inner_dimension(column_count):
    model = make_single_op_model("matmul_v2", {"X": "x", "Y": "w"}, (4, 3), (-1, -1), 2)
    with pytest.raises(InvalidArgumentError, match="matmul_v2"):
        model.run({"x": np.ones((2, column_count), "f")})
    np.testing.assert_array_equal(model.run({"x": np.ones((2, 4), "f")})["y"], np.full((2, 3), 4))


@pytest.mark.parametrize("divisor", ["fed", "constant", "scalar"])
@pytest.mark.parametrize("engine", ENGINES)
def test_integral_quotient_is_exact(engine, divisor):
    g, numbers = Builder(), np.arange(1, 200, dtype="float32")
    x, fed_divisor = (g.input(name, TensorType.of("float32", (None,))) for name in "xy")
    divisors = np.full_like(numbers, 41) if divisor == "scalar" else numbers
    graph = export(g, [g.Floor(x / {"fed": fed_divisor, "constant": numbers, "scalar": 41.0}[divisor])])
    inputs = [divisors * numbers[::-1], divisors][: len(graph.inputs)]
    np.testing.assert_array_equal(
        get_engine(engine).compile_graph(graph, CompileOptions()).run(inputs)[0], numbers[::-1]
    )
