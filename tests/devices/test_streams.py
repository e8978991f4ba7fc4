"""Each run has a stream of its own, and frees its device values in that stream's order."""

import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock
from oarlock.program import DeviceTensor
from oarlock_client.errors import DeadlineExceededError
from tests.devices.programs import X, add, make_program, scale

CHAIN = [scale("x", "a", 2.0), scale("a", "b", 3.0), scale("b", "c", 5.0), add("a", "c", "y")]
ONE_REGION_PER_OP = {"op_by_op": True, "passes": False}


def list_live_tensors(model):
    """The device tensors that exist before each step."""
    references, live = {}, []

    def observe_step(step, scope, state):
        live.append("".join(name[0] for name, reference in references.items() if reference() is not None))
        results = list(step.run(scope, state))
        references.update({name: weakref.ref(value.data) for name, value in results if type(value) is DeviceTensor})
        return results

    model.run_observed({"x": X}, observe_step)
    assert not any(reference() is not None for reference in references.values())
    return live


def test_device_value_is_freed_after_its_last_reader(device_options):
    model = oarlock.Model(make_program(CHAIN), **device_options, **ONE_REGION_PER_OP)
    assert list_live_tensors(model) == ["", "x", "a", "ab", "ac", "y"]
    devices = model.stats.snapshot().devices
    assert (devices[model.device].gc_freed_vars, devices[model.device].run_peak_bytes) == (5, 3 * X.nbytes)
    assert (devices["cpu"].gc_freed_vars, devices["cpu"].run_peak_bytes) == (1, X.nbytes)


def test_without_gc_device_values_last_until_the_run_ends(device_options):
    model = oarlock.Model(make_program(CHAIN), **device_options, **ONE_REGION_PER_OP, gc_threshold=-1)
    assert list_live_tensors(model)[-1] == "xabcy"


@pytest.mark.parametrize("fails", [False, True])
def test_scope_is_dropped_only_after_the_stream_has_finished(device_options, engine, monkeypatch, fails):
    model = oarlock.Model(make_program(CHAIN), **device_options)
    use_stream, scope_counts = engine.use_stream, []

    @contextmanager
    def use_recorded_stream():
        try:
            with use_stream():
                yield
        finally:
            scope_counts.append(model.stats.snapshot().scopes_alive)

    monkeypatch.setattr(engine, "use_stream", use_recorded_stream)
    if fails:
        with pytest.raises(DeadlineExceededError):
            model.run({"x": X}, deadline=0.0)
    else:
        model.run({"x": X})
    assert (scope_counts, model.stats.snapshot().scopes_alive) == ([1], 0)


def test_concurrent_runs_have_separate_streams(engine):
    barrier = threading.Barrier(3)

    def get_stream(_):
        with engine.use_stream():
            barrier.wait(60)
            return engine.backend.current_stream

    with ThreadPoolExecutor(3) as pool:
        first, second = (set(pool.map(get_stream, range(3))) for _ in range(2))
    assert len(first) == 3
    assert second == first, "streams are reused"


def test_outputs_belong_to_the_caller(device_options):
    model = oarlock.Model(make_program([("assign", {"X": "x"}, "y", {})]), **device_options)
    inputs = [np.full((row_count, 4), row_count, "float32") for row_count in [1, 50_000, 50_001] * 3]
    outputs = [model.run({"x": x})["y"] for x in inputs]
    for x, y in zip(inputs, outputs, strict=True):
        assert_array_equal(y, x)
        assert y.flags.writeable
        assert not np.shares_memory(x, y)


def test_concurrent_runs_get_their_own_outputs_while_variants_change(device_options, caplog):
    """The cache holds only some of the shapes, so variants are compiled and evicted among the runs."""
    weight = np.random.default_rng(0).standard_normal((512, 512), "float32") / 23
    ops = [("matmul_v2", {"X": source, "Y": "w"}, target, {}) for source, target in ["xa", "ab", "by"]]
    program = make_program(ops, inputs={"x": ("float32", [-1, 512])}, w=weight)
    model = oarlock.Model(program, **device_options, device_cache_bytes=10 << 20)
    product = np.linalg.matrix_power(weight.astype("float64"), 3)

    def check_run(index):
        x = np.random.default_rng(index).standard_normal((1 + index % 7 + index // 100, 512), "float32")
        if index % 40 == 0:
            model.specialise({"x": x})
        assert_allclose(model.run({"x": x})["y"], x @ product, atol=1e-4)  # TF32 would be off by 1e-3

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check_run, range(600)))
    snapshot = model.stats.snapshot()
    assert list(snapshot.engine_runs) == ["torch"]
    assert snapshot.devices[model.device].compile_cache_bytes <= 10 << 20
    assert not caplog.records
