"""Values are copied only where a step on another device reads them, and each copy is counted."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock
from oarlock.analysis.inspection import inspect_model
from oarlock.compiler.plan import StepKind
from oarlock.runtime.interpreter import walk_steps
from tests.devices.programs import X, add, double, make_program, repeat, scale


def run_and_count(program, options, feeds=None):
    """The outputs, the number of transfers, and the region runs by engine."""
    model = oarlock.Model(program, **options)
    outputs = model.run(feeds or {"x": X})
    snapshot = model.stats.snapshot()
    assert all(type(value) in (np.ndarray, oarlock.LoDTensor) for value in outputs.values())
    return outputs, snapshot.transforms["device"], snapshot.engine_runs


def test_values_stay_on_the_device_between_regions(device_options):
    program = make_program([scale("x", "a", 2.0), scale("a", "b", 3.0), add("a", "b", "y")])
    outputs, transfer_count, engine_runs = run_and_count(program, device_options | {"op_by_op": True, "passes": False})
    assert_array_equal(outputs["y"], 8 * X)
    assert (transfer_count, engine_runs) == (2, {"torch": 3})


def test_host_kernel_gets_a_copy_and_the_device_keeps_its_own(device_options):
    program = make_program([scale("x", "a", 3.0), double("a", "b"), add("a", "b", "y")])
    model = oarlock.Model(program, **device_options)
    assert_array_equal(model.run({"x": X})["y"], 9 * X)
    transfers = [step.label for step in model.context.steps if step.kind is StepKind.TRANSFER]
    device = model.device
    assert transfers == [f"copy(x) to {device}", "copy(a) to cpu", f"copy(b) to {device}", "copy(y) to cpu"]


@pytest.mark.parametrize("iteration_count", [0, 1, 20])
def test_values_stay_on_the_device_through_a_loop(device_options, iteration_count):
    ops = [scale("x", "y", 5.0), *repeat(iteration_count, [add("y", "x", "y")])]
    outputs, transfer_count, _ = run_and_count(make_program(ops), device_options)
    assert_array_equal(outputs["y"], (5 + iteration_count) * X)
    assert transfer_count == 2, "x and y; the counter and the condition never leave the host"


def test_loop_invariant_is_copied_once(device_options):
    ops = [double("x", "y"), double("y", "step"), *repeat(10, [add("y", "step", "y")])]
    outputs, transfer_count, _ = run_and_count(make_program(ops), device_options)
    assert_array_equal(outputs["y"], 42 * X)
    assert transfer_count == 3


def test_host_kernel_in_a_loop_sees_each_new_value(device_options):
    ops = [scale("x", "y", 1.5), *repeat(3, [double("y", "doubled"), add("doubled", "y", "y")])]
    assert_array_equal(run_and_count(make_program(ops), device_options)[0]["y"], 40.5 * X)


@pytest.mark.parametrize("is_taken", [False, True])
@pytest.mark.parametrize(
    ("before", "inside"), [(double("x", "y"), scale("x", "y", 7.0)), (scale("x", "y", 2.0), double("z", "y"))]
)
def test_branch_result_is_current_on_either_device(device_options, before, inside, is_taken):
    branch = "conditional_block", {"Cond": "flag"}, None, {"sub_block": [inside], "is_scalar_condition": True}
    inputs = {"x": ("float32", [-1, 4]), "flag": ("bool", [1])}
    program = make_program([scale("x", "z", 3.5), before, branch, add("y", "x", "sum")], ["y", "sum"], inputs)
    outputs = run_and_count(program, device_options, {"x": X, "flag": np.array([is_taken])})[0]
    assert_array_equal(outputs["y"], (7 if is_taken else 2) * X)
    assert_array_equal(outputs["sum"], outputs["y"] + X)


def test_lod_stays_with_a_value_on_the_device(device_options):
    ops = [scale("x", "a", 2.0), double("a", "b"), scale("b", "y", 2.0)]
    program = make_program(ops, inputs={"x": ("float32", [-1, 4], 1)})
    y = run_and_count(program, device_options, {"x": oarlock.LoDTensor(X, [[0, 1, 2]])})[0]["y"]
    assert (y.data.tolist(), y.lod) == ((8 * X).tolist(), [[0, 1, 2]])


def test_unsupported_op_runs_on_the_cpu_and_inspect_shows_it(device_options, engine, tmp_path):
    """CUDA has no integer matrix product."""
    ops = [add("x", "x", "a"), ("matmul_v2", {"X": "a", "Y": "w"}, "b", {}), add("b", "x", "y")]
    weight, x = np.eye(4, dtype="int64") * 3, X.astype("int64")
    program = make_program(ops, inputs={"x": ("int64", [-1, 4])}, w=weight)
    outputs, _, engine_runs = run_and_count(program, device_options, {"x": x})
    assert_array_equal(outputs["y"], 7 * x)
    assert engine_runs == {"torch": 2, "onnxruntime": 1}

    oarlock.write_program(program, tmp_path / "model")
    steps = inspect_model(tmp_path / "model", **device_options).as_json()["steps"]
    regions = [(step["runs_on"], step["device"]) for step in steps if step["runs_on"] != "transfer"]
    assert regions == [("torch", str(engine.device)), ("onnxruntime", "cpu"), ("torch", str(engine.device))]


@pytest.mark.parametrize("gc", [True, False])
def test_executor_leaves_only_host_values_in_a_scope(torch_device, gc):
    program, scope = make_program([scale("x", "a", 2.0), scale("a", "y", 3.0)]), oarlock.Scope()
    with oarlock.Executor(torch_device.replace("cuda", "gpu:0"), engine="torch") as executor:
        prepared = executor.prepare(program, scope, keep=["a"], gc=gc)
        executor.run_prepared(prepared, scope, {"x": X}, local_scope=False)
        assert executor.stats.snapshot().engine_runs == {"torch": 1}
    assert {type(scope[name]) for name in scope} == {np.ndarray}
    assert_array_equal(scope["a"], 2 * X)


def test_plan_has_no_transfers_on_the_cpu_engines():
    model = oarlock.Model(make_program([scale("x", "a", 3.0), double("a", "y")]), engine="onnxruntime")
    assert StepKind.TRANSFER not in {step.kind for step in walk_steps(model.context.steps)}
