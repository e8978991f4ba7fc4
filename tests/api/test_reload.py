import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.support import tiny_models
from tests.support.gated import gated_server
from tests.support.server import running_server, wait_until

X = np.array([[0, 1, 0, 1]], "float32")
JSON_X = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": X.tolist()}]}


def test_fifty_reloads_under_load_fail_no_request_and_mix_no_versions(tmp_path):
    """Files are overwritten in place, and every fifth time one of them is first left truncated."""
    model_directory, is_finished = tiny_models.save(tiny_models.affine(1), tmp_path / "models/m"), threading.Event()

    def get_output(over_http):
        if over_http:
            y = server.http.post("/v2/models/m/infer", json=JSON_X).raise_for_status().json()["outputs"][0]["data"]
        else:
            y = server.client.run("m", {"x": X})["y"][0].tolist()
        assert y == [y[0], 2 * y[0]] * 2, "the two weights are of different versions"
        return y[0]

    def collect_outputs(over_http):
        outputs = []
        while not is_finished.wait(0.002):
            outputs.append(get_output(over_http))
        return outputs

    def get_load_error():
        return server.client.list_models()[0].reason

    with running_server(model_directory.parent, "--poll-seconds", "0.02") as server, ThreadPoolExecutor(4) as executor:
        get_output(False), get_output(True)
        clients = [executor.submit(collect_outputs, over_http) for over_http in (False, False, False, True)]
        try:
            for weight in range(2, 52):
                new_directory = tiny_models.save(tiny_models.affine(weight), tmp_path / str(weight))
                if weight % 5 == 0:
                    name = ["model.pdmodel", "model.pdiparams"][weight % 2]
                    (model_directory / name).write_bytes((new_directory / name).read_bytes()[:weight])
                    wait_until(lambda name=name: name in get_load_error())
                    assert get_output(False) == weight - 1
                shutil.copytree(new_directory, model_directory, dirs_exist_ok=True)
                wait_until(lambda weight=weight: get_output(False) == weight and not get_load_error())
        finally:
            is_finished.set()
        for outputs in (client.result() for client in clients):
            assert outputs == sorted(outputs)
        assert server.metric("oarlock_model_loads_total", result="failure") >= 10
        assert {sample.labels["code"] for sample in server.metrics() if sample.name == "oarlock_requests_total"} == {
            "OK"
        }


def test_requests_that_hold_old_model_finish_on_it(tmp_path):
    model_directory = tiny_models.save(tiny_models.affine(1), tmp_path / "m")
    with ThreadPoolExecutor(4) as executor, gated_server(model_directory, model_control=True) as server:
        old_handle = server.service.repository.get_handle("m")
        futures = [server.occupy_slot(executor, "m", {"x": X}), server.enqueue_request(executor, "m", {"x": X})]
        shutil.copytree(tiny_models.save(tiny_models.affine(2), tmp_path / "new"), model_directory, dirs_exist_ok=True)
        reloaded = executor.submit(server.service.load_model, "m")
        wait_until(lambda: server.service.repository.get_handle("m") is not old_handle)
        futures.append(server.enqueue_request(executor, "m", {"x": X}))
        assert server.metric("oarlock_requests_in_flight") == 3
        assert not reloaded.done()
        server.gate.set()
        assert [future.result()["y"][0, 0] for future in futures] == [1, 1, 2]
        reloaded.result()
        assert server.metric("oarlock_scopes_dropped_total") == 3
