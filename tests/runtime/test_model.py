"""A loaded model: feeding and fetching any variable, its context cache, pickling and closing."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock
from oarlock.passes import registry, whole_graph
from oarlock.program import BlockRef
from oarlock_client.errors import InvalidArgumentError, UnavailableError
from tests.runtime.programs import FAST_OPTIONS, X, add_scale, add_sum, make_chain_program, make_chain_with_feed_fetch
from tests.support.answers import assert_same_answers
from tests.support.models import noise
from tests.support.tiny_models import affine, mlp, save, sum_and_difference


def list_op_types(model):
    return [op.type for op in model.context.program.walk()]


def test_fused_value_can_be_fetched_and_fed():
    model = oarlock.Model(affine(), **FAST_OPTIONS)
    results = model.run({"x": X}, ["product", "y"])
    assert_array_equal(list(results.values()), [2 * X, 2 * X + 2])
    assert_array_equal(model.run({"product": X})["y"], X + 2)
    assert list_op_types(model) == ["fc"]


def test_request_needs_only_feeds_that_fetches_depend_on():
    model = oarlock.Model(make_chain_with_feed_fetch(), **FAST_OPTIONS)
    assert_array_equal(model.run({"b": X}, ["c"])["c"], 3 * X)
    assert_array_equal(model.run({"b": X, "x": X})["y"], 5 * X)
    with pytest.raises(InvalidArgumentError, match=r"missing feed 'x' \(float32\[-1, 4\]\)"):
        model.run({"b": X})


@pytest.mark.parametrize(
    ("feeds", "fetch", "message"),
    [
        ({"a": X}, None, "missing feed 'b'"),
        ({"a": X, "B": X}, None, "missing feed 'b'.*unknown feed 'B'; the inputs are 'a', 'b'"),
        ({"a": X, "b": X[0]}, None, r"'b' must be float32\[-1, -1\], but is float32\[4\]"),
        ({"a": X, "b": [[1], [2, 3]]}, None, "'b' is not an array"),
        ({"a": X, "b": oarlock.SelectedRows(np.array([0, 1]), 2, X)}, None, "'b' must be a tensor"),
        ({"a": X, "b": X}, ["missing"], "cannot fetch 'missing': the main block writes no tensor of that name"),
        (X, None, "feeds must map input names to arrays, but are a ndarray"),
        ({"a": X, "b": X}, ["fetch"], "cannot fetch 'fetch'"),
        ({"a": X, "b": X}, "sum", "list of one or more names"),
        ({"a": X, "b": X}, [], "list of one or more names"),
    ],
)
def test_invalid_request_error_names_cause(feeds, fetch, message):
    with pytest.raises(InvalidArgumentError, match=message):
        oarlock.Model(sum_and_difference(), **FAST_OPTIONS).run(feeds, fetch)


@pytest.fixture(scope="module")
def weight_deriving_model():
    program = make_chain_program()
    block, body = program.blocks[0], program.add_block()
    block.add_var("flag", "bool", [1])
    add_scale(block, "w", "scaled", 2.0)
    block.add_op("shape", {"Input": "x"}, {"Out": "size"})
    block.add_op("expand_v2", {"X": "w", "Shape": "size"}, {"Out": "expanded"})
    block.add_op("fill_any_like", {"X": "x"}, {"Out": "zeros"}, value=0.0)
    add_sum(block, "zeros", "w", "shifted")
    add_scale(block, "x", "conditional")
    add_scale(body, "expanded", "conditional")
    block.add_op("conditional_block", {"Cond": "flag"}, {}, sub_block=BlockRef(1), is_scalar_condition=True)
    return oarlock.Model(oarlock.with_feed_fetch(program, ["x", "flag"], ["y"]), **FAST_OPTIONS)


@pytest.mark.parametrize("name", ["w", "scaled", "expanded", "shifted", "conditional"])
def test_weights_and_derived_constants_cannot_be_fetched(weight_deriving_model, name):
    with pytest.raises(InvalidArgumentError, match=f"cannot fetch '{name}': it is a weight, or"):
        weight_deriving_model.run({"x": X, "flag": np.array([True])}, [name])


def test_value_independent_of_weights_can_be_fetched(weight_deriving_model):
    assert weight_deriving_model.run({"x": X}, ["size"])["size"].tolist() == [2, 4]


def test_weight_cannot_be_fed(weight_deriving_model):
    with pytest.raises(InvalidArgumentError, match="unknown feed 'w'"):
        weight_deriving_model.run({"x": X, "w": X[0]})


def test_context_cache_is_bounded_and_never_evicts_default_context():
    model = oarlock.Model(make_chain_with_feed_fetch(), **FAST_OPTIONS, context_cache_size=2)
    miss_counts = []
    for name in "abacaby":
        model.run({"x": X}, [name])
        miss_counts.append(model.stats.snapshot().context_cache["miss"])
    assert miss_counts == [1, 2, 2, 3, 3, 4, 4]


def test_context_cache_miss_blocks_only_same_signature(monkeypatch):
    pass_started, pass_may_finish = threading.Event(), threading.Event()
    monkeypatch.setitem(registry.PASSES, "blocking_pass", [])

    @whole_graph("blocking_pass")
    def block_compilation(graph, declined):
        if graph.kept == {"c"}:
            pass_started.set()
            assert pass_may_finish.wait(60)
        return 0

    model = oarlock.Model(make_chain_with_feed_fetch(), **FAST_OPTIONS)
    with ThreadPoolExecutor(2) as pool:
        blocked_futures = [pool.submit(model.run, {"x": X}, ["c"]) for _ in range(2)]
        assert pass_started.wait(60)
        for fetch in (None, ["a"], ["a"]):
            model.run({"x": X}, fetch)
        assert not any(future.done() for future in blocked_futures)
        pass_may_finish.set()
        assert_array_equal([future.result()["c"] for future in blocked_futures], [6 * X + 3] * 2)
    assert model.stats.snapshot().context_cache["miss"] == 2


@pytest.mark.parametrize("engine", ["onednn", "onnxruntime"])
def test_runs_share_no_buffers(engine):
    model = oarlock.Model(mlp((16, 16, 4)), engine=engine, threads=1)
    small_input = noise((2, 16))
    first = model.run({"x": small_input})
    first_copy = {"y": first["y"].copy()}
    model.run({"x": small_input})["y"][:] = 0
    model.run({"x": noise((50, 16), 1)})
    assert_same_answers(model.run({"x": small_input}), first_copy)
    assert_array_equal(first["y"], first_copy["y"])
    assert_array_equal(small_input, noise((2, 16)))


def test_model_pickles_as_path_and_options(tmp_path, monkeypatch):
    save(mlp(), tmp_path / "mlp")
    monkeypatch.chdir(tmp_path)
    model = oarlock.load("mlp", **FAST_OPTIONS, disabled_passes=["fc_fuse_pass"])
    pickled = pickle.dumps(model)
    monkeypatch.chdir("/")
    unpickled = pickle.loads(pickled)
    assert len(pickled) < 1000
    assert unpickled.options == model.options
    assert_same_answers(unpickled.run({"x": noise((1, 256))}), model.run({"x": noise((1, 256))}))


def test_model_without_path_pickles_with_program():
    assert_array_equal(
        pickle.loads(pickle.dumps(oarlock.Model(affine(), **FAST_OPTIONS))).run({"x": X})["y"], 2 * X + 2
    )


def test_closed_model_raises_unavailable():
    with oarlock.Model(affine(), **FAST_OPTIONS) as model:
        pass
    with pytest.raises(UnavailableError, match="closed"):
        model.run({"x": X})
    model.close()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "gpu"}, "engine must be"),
        ({"threads": 0}, "threads must be"),
        ({"passes": ["missing"]}, "unknown pass 'missing'"),
        ({"passes": "fc_fuse_pass"}, "in a list"),
        ({"context_cache_size": -1}, "context_cache_size"),
    ],
)
def test_error_names_invalid_option(options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        oarlock.Model(affine(), **options)
