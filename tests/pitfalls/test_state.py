"""State and concurrency."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import oarlock
from tests.support import tiny_models
from tests.support.answers import assert_same_answer
from tests.support.triton import ENCODINGS, run_over


def make_image_feeds(width, seed=0):
    return {"x": np.random.default_rng(seed).standard_normal((1, 3, 16, width), "float32")}


def compute_expected_output(program, feeds):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(feeds["x"], [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
    return np.maximum(np.einsum("nchwij,ocij->nohw", windows, program.weights["filter"]), 0)


def test_runs_share_no_state(tmp_path):
    program, repeated_feeds = tiny_models.make_conv_program(), make_image_feeds(20)
    with oarlock.load(tiny_models.save(program, tmp_path / "m"), engine="onednn") as model:
        first, second, _, last = (
            model.run(feeds)["y"]
            for feeds in (repeated_feeds, repeated_feeds, make_image_feeds(64, seed=1), repeated_feeds)
        )
        np.testing.assert_array_equal(model.program.weights["filter"], program.weights["filter"])
    np.testing.assert_array_equal(repeated_feeds["x"], make_image_feeds(20)["x"])
    for result in (first, second, last):
        assert_same_answer(result, compute_expected_output(program, repeated_feeds))


def test_models_differing_only_in_weights_share_no_cache_entry(serve):
    programs = {"one": tiny_models.make_conv_program(1), "two": tiny_models.make_conv_program(2)}
    server = serve("warmup_shapes: [{x: [1, 3, 16, 20]}]", **programs)
    for name in [*programs] * 10:
        assert_same_answer(
            server.client.run(name, make_image_feeds(20))["y"],
            compute_expected_output(programs[name], make_image_feeds(20)),
        )


def test_concurrent_clients_on_every_api_get_separate_results(serve):
    server = serve(m=tiny_models.affine())

    def send_requests(client_index):
        for step in range(8):
            x = np.full((2, 4), 100 * client_index + step, "float32")
            y = run_over(["native", *ENCODINGS][client_index % 4], server, "m", {"x": x}, ["y"])["y"]
            np.testing.assert_array_equal(y, 2 * x + 2)

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(send_requests, range(16)))
    assert server.metric("oarlock_scopes_alive") == 0


def test_result_is_independent_of_other_queued_requests(serve):
    program, requests = (
        tiny_models.make_conv_program(),
        [make_image_feeds(200), make_image_feeds(900, seed=1), make_image_feeds(200, seed=2)],
    )
    batch_sizes, futures = serve(m=program).run_together("m", requests)
    assert batch_sizes == [2, 1]
    for feeds, future in zip(requests, futures, strict=True):
        assert_same_answer(future.result()["y"], compute_expected_output(program, feeds))
