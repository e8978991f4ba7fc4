"""Model formats, non-ASCII names and pickling."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller

import numpy as np
import pytest

import oarlock
from oarlock_client import ModelLoadError
from tests.formats import samples
from tests.support import tiny_models
from tests.support.gated import gated_server
from tests.support.models import public
from tests.support.server import running_server

FEEDS = {"x": np.ones((1, 4), "float32")}


@pytest.mark.slow  # Paddle has to seed the weights
def test_pp_ocrv5_directory_loads_as_downloaded():
    model_directory, feeds = public("pir_ocrv5_mobile_rec")
    with gated_server(model_directory, model_name="rec") as server:
        assert server.client.describe("rec").format == "pir"
        (probabilities,) = server.client.run("rec", feeds).values()
    np.testing.assert_allclose(probabilities.sum(-1), 1, rtol=1e-3)


def test_pir_is_served_and_all_unknown_ops_are_listed(tmp_path):
    known_directory = samples.save_pir(tmp_path / "known")
    for file in known_directory.iterdir():
        file.rename(file.with_stem("inference"))
    (known_directory / "inference.yml").write_text("Global:\n  model_name: example\n")
    ops = [samples.op(f"1.{name}", [n], {n + 1: samples.tensor(2)}) for n, name in enumerate(["first", "second"], 1)]
    samples.save_pir(tmp_path / "unknown", samples.document(samples.data(1, "x", 2), *ops, samples.fetch(3)))
    with gated_server(tmp_path) as server:
        assert server.client.run("known", {"x": samples.X})["y"].shape == (1, 6)
        with pytest.raises(ModelLoadError, match=r"first.*second"):
            server.client.run("unknown", {})


@pytest.mark.parametrize("locale", [{"LC_ALL": "C.UTF-8"}, {"LC_ALL": "C", "LANG": "C"}])
def test_non_ascii_model_name_works_in_logs_urls_and_labels(tmp_path, locale):
    name = '模型 v2 "x"'
    model_directory = tiny_models.save(tiny_models.affine(), tmp_path / "模型 v2" / name, "engine: onednn").parent
    with running_server(model_directory, env=locale | {"OARLOCK_CACHE_DIR": str(model_directory / "cache")}) as server:
        assert server.client.run(name, FEEDS)["y"][0, 0] == 4
        assert server.http.get(f"/v2/models/{name}").json()["name"] == name
        assert server.metric("oarlock_requests_total", model=name) == 1
        assert server.logs("model loaded")[0]["model"] == name


def test_model_is_sent_to_subprocess_as_path_and_options(tmp_path):
    feeds = {"x": np.ones((1, 256), "float32")}
    with oarlock.load(tiny_models.save(tiny_models.mlp(), tmp_path / "m"), engine="onednn", threads=1) as model:
        assert len(pickle.dumps(model)) < 2000
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            remote_outputs = pool.submit(methodcaller("run", feeds), model).result()
        np.testing.assert_allclose(remote_outputs["y"], model.run(feeds)["y"], rtol=1e-5)
