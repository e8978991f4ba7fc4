import os

import numpy as np
import pytest

import oarlock
from oarlock.engines import DiskCache
from oarlock.engines.onednn import compilation
from tests.support.answers import assert_same_answer
from tests.support.tiny_models import build


def load_and_verify(cache_directory, seed=0, **options):
    """Loads x @ w, with weights that are too large to be embedded in the graph, and checks its output."""
    x, w = np.random.default_rng(seed).standard_normal((2, 64, 64)).astype("float32")
    ops, shape = [("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "y"}, {})], ("float32", (-1, 64))
    program = build({"x": shape}, ops, {"y": shape}, {"w": w})
    with oarlock.Model(program, engine="onednn", cache_dir=str(cache_directory), **options) as model:
        assert model.engine == "onednn"
        assert_same_answer(model.run({"x": x})["y"], x @ w)


def test_second_load_compiles_nothing(tmp_path, monkeypatch):
    load_and_verify(tmp_path / "模型 v2")
    monkeypatch.delattr(compilation, "_read_model")
    load_and_verify(tmp_path / "模型 v2")


def test_cache_key_includes_weights_options_and_toolchain(tmp_path, monkeypatch):
    load_and_verify(tmp_path, threads=1)
    load_and_verify(tmp_path, threads=1, seed=1)
    load_and_verify(tmp_path, threads=2)
    monkeypatch.setattr(compilation, "_describe_toolchain", lambda: b"another CPU")
    load_and_verify(tmp_path, threads=1)
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize(
    "corrupt", [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:-999] + bytes(999)]
)
def test_corrupt_entry_is_replaced(tmp_path, corrupt, caplog):
    load_and_verify(tmp_path)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(corrupt(entry.read_bytes()))
    load_and_verify(tmp_path)
    load_and_verify(tmp_path)
    assert caplog.text.count("is damaged") == 1


def test_unwritable_directory_does_not_fail_load(tmp_path, caplog):
    (tmp_path / "file").touch()
    load_and_verify(tmp_path / "file" / "cache")
    assert "could not be cached" in caplog.text


def test_least_recently_used_entries_are_evicted(tmp_path):
    cache = DiskCache(tmp_path, capacity=3500)
    (tmp_path / "unrelated").write_bytes(bytes(9999))
    for timestamp, key in enumerate("abc"):
        cache.write(key, bytes(1000))
        os.utime(tmp_path / f"{key}.build", (timestamp, timestamp))
    cache.read("a")
    cache.write("d", bytes(1000))
    cache.write("too large", bytes(4000))
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["a", "c", "d", "unrelated"]
