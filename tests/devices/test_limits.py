"""Invalid and oversized requests fail with the right status, and the device keeps working."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock
from oarlock_client.errors import InvalidArgumentError, ResourceExhaustedError
from tests.devices.programs import X, make_program, scale

TABLE = np.arange(400, dtype="float32").reshape(100, 4)


@oarlock.lowers("test_unchecked_index")
def lower_unchecked_index(g: oarlock.Builder, x: oarlock.Value, ids: oarlock.Value, *, node: str) -> oarlock.Value:
    """A user's lowering, which need not call `g.check_range`."""
    updates = [g.slice(x, 0, 0, 1)] if node.startswith("Scatter") else []
    indexes = g.Expand(ids, [1, 4]) if node.endswith("Elements") else ids
    return g.node(node, x, indexes, *updates)[0]


def test_out_of_memory_is_resource_exhausted_and_the_next_request_succeeds(device_options):
    ops = [("expand_v2", {"X": "x", "Shape": "shape"}, "large", {}), scale("large", "y", 2.0)]
    model = oarlock.Model(
        make_program(ops, inputs={"x": ("float32", [1, 4]), "shape": ("int64", [2])}), **device_options
    )
    for _ in range(2):
        with pytest.raises(ResourceExhaustedError):
            model.run({"x": X[:1], "shape": np.array([1 << 46, 4])})
        assert_array_equal(model.run({"x": X[:1], "shape": np.array([3, 4])})["y"], 2 * X[[0, 0, 0]])
    assert list(model.stats.snapshot().engine_runs) == ["torch"]


@pytest.mark.parametrize("is_specialised", [False, True])
@pytest.mark.parametrize("invalid_id", [100, -1, 1 << 40])
def test_out_of_range_id_is_invalid_argument(device_options, invalid_id, is_specialised):
    ops = [("lookup_table_v2", {"W": "table", "Ids": "ids"}, "y", {})]
    model = oarlock.Model(make_program(ops, inputs={"ids": ("int64", [-1])}, table=TABLE), **device_options)
    if is_specialised:
        model.specialise({"ids": np.array([0, 1])})
    with pytest.raises(InvalidArgumentError, match=rf"{invalid_id} is outside the range \[0, 100\)"):
        model.run({"ids": np.array([3, invalid_id])})
    assert_array_equal(model.run({"ids": np.array([3, 99])})["y"], TABLE[[3, 99]])
    assert list(model.stats.snapshot().engine_runs) == ["torch"]


@pytest.mark.parametrize("is_specialised", [False, True])
@pytest.mark.parametrize("node", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"])
def test_unchecked_index_never_reaches_a_kernel(device_options, node, is_specialised):
    ops = [("test_unchecked_index", {"X": "x", "Ids": "ids"}, "y", {"node": node})]
    program = make_program(ops, inputs={"x": ("float32", [-1, 4]), "ids": ("int64", [1, 1])})
    model, reference = oarlock.Model(program, **device_options), oarlock.Model(program, engine="onnxruntime")
    valid_feeds = {"x": TABLE, "ids": np.array([[-7]])}
    if is_specialised:
        model.specialise(valid_feeds)
    for invalid_id in (100, -101):
        with pytest.raises(InvalidArgumentError, match="test_unchecked_index"):
            model.run({"x": TABLE, "ids": np.array([[invalid_id]])})
    assert_array_equal(model.run(valid_feeds)["y"], reference.run(valid_feeds)["y"])


def test_shape_error_is_invalid_argument(device_options):
    program = make_program([("matmul_v2", {"X": "x", "Y": "w"}, "y", {})], inputs={"x": ("float32", [-1, -1])}, w=TABLE)
    model = oarlock.Model(program, **device_options)
    with pytest.raises(InvalidArgumentError, match=r"'x' \[2, 4\].*matmul_v2"):
        model.run({"x": X})
    assert_allclose(model.run({"x": TABLE.T})["y"], TABLE.T @ TABLE, rtol=1e-6)


def make_wide_model(device_options, **options):
    """Each static variant holds at least 1 MiB: its reshaped constant, or its CUDA graph's memory pool."""
    ops = [("fill_any_like", {"X": "x"}, "ones", {"value": 1.0}), ("cumsum", {"X": "ones"}, "ramp", {"axis": 1})]
    ops.append(("elementwise_add", {"X": "x", "Y": "ramp"}, "y", {}))
    return oarlock.Model(make_program(ops, inputs={"x": ("float32", [-1, 1 << 16])}), **device_options, **options)


def test_variant_cache_is_bounded_by_device_bytes(device_options):
    capacity, used_bytes = 40 << 20, []
    with make_wide_model(device_options, device_cache_bytes=capacity) as model:
        for row_count in range(4, 15):
            x = np.zeros((row_count, 1 << 16), "float32")
            model.specialise({"x": x})
            assert_array_equal(model.run({"x": x})["y"], x + np.arange(1, x.shape[1] + 1))
            used_bytes.append(model.stats.snapshot().devices[model.device].compile_cache_bytes)
        assert capacity / 4 < max(used_bytes) <= capacity
        assert model.stats.snapshot().devices["cpu"].compile_cache_bytes == 0


@pytest.mark.usefixtures("gpu_only")
def test_recurring_shape_is_replayed_as_a_cuda_graph(device_options):
    import torch

    model, x = make_wide_model(device_options), np.zeros((2, 1 << 16), "float32")
    model.specialise({"x": x})
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    ) as profile:
        model.run({"x": x})
    names = [event.name for event in profile.events()]
    assert "cudaGraphLaunch" in names
    assert "Memcpy HtoD (Pinned -> Device)" in names
    assert "Memcpy DtoH (Device -> Pinned)" in names


@pytest.mark.usefixtures("gpu_only")
def test_closing_a_model_returns_its_device_memory(device_options, engine):
    allocated_bytes = []
    for _ in range(12):
        with make_wide_model(device_options) as model:
            model.specialise({"x": np.zeros((14, 1 << 16), "float32")})
            loaded = engine.get_memory_usage()
        closed = engine.get_memory_usage()
        assert closed.reserved_bytes < loaded.reserved_bytes <= loaded.total_bytes
        allocated_bytes.append(closed.allocated_bytes)
    assert len(set(allocated_bytes[-3:])) == 1
