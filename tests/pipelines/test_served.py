"""All four interfaces return the same result, and a served pipeline has admission control, reloads and metrics."""

import asyncio
import base64
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml
from PIL import Image

from oarlock.pipelines import load_pipeline
from oarlock.pipelines.drawing import get_class_colour
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.request_context import RequestContext
from oarlock.serving.settings import Settings
from oarlock_client import AsyncClient
from oarlock_client.errors import DeadlineExceededError, InvalidArgumentError, ModelLoadError, TooLargeError
from tests.support import image_models, tiny_models
from tests.support.browser import browser
from tests.support.pages import encode_image, get_texts, ocr_settings, render_page
from tests.support.server import running_server, wait_until

GREEN_PNG = encode_image(Image.new("RGB", (200, 120), (0, 255, 51)))
MARKUP_NAME = "<img src=x onerror=alert(1)> 模型"


def write_settings(directory, **settings):
    directory.mkdir(exist_ok=True)
    (directory / "oarlock.yaml").write_text(yaml.safe_dump({key: str(value) for key, value in settings.items()}))
    return directory


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    image_models.classifier(root / MARKUP_NAME)
    image_models.classifier(root / "colours", settings="pipeline: auto")
    image_models.save_detector(root / "boats")
    image_models.save_segmenter(root / "regions")
    image_models.save_segmenter(root / "unsupported", {"Deploy": {"transforms": [{"type": "Swirl"}]}})
    tiny_models.save(tiny_models.affine(), root / "affine")
    return root


@pytest.fixture(scope="module")
def server(models):
    with running_server(models, "--poll-seconds", "0.1") as server:
        yield server


def run_command(*arguments):
    command = [sys.executable, "-m", "oarlock.cli", "run", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", ["colours", MARKUP_NAME, "boats", "regions"])
def test_library_grpc_and_http_return_same_result(server, models, name):
    async def predict_async():
        async with AsyncClient(server.grpc_address) as client:
            return await client.predict(name, GREEN_PNG, version=1)

    with load_pipeline(models / name) as pipeline:
        expected = pipeline.predict(GREEN_PNG)
    assert server.client.predict(name, GREEN_PNG) == asyncio.run(predict_async()) == expected
    curl_headers = {"content-type": "application/x-www-form-urlencoded"}
    assert server.http.post(f"/v1/pipelines/{name}", content=GREEN_PNG, headers=curl_headers).json() == expected


def test_run_command_prints_and_draws_result(server, models, tmp_path):
    (tmp_path / "photo").write_bytes(GREEN_PNG)
    process = run_command(models / "boats", tmp_path / "photo", "--draw", tmp_path / "drawn.png")
    assert json.loads(process.stdout) == server.client.predict("boats", GREEN_PNG), process.stderr
    assert Image.open(tmp_path / "drawn.png").getpixel((50, 80)) == get_class_colour(1)


def test_model_with_export_config_also_accepts_tensors(server):
    x = np.ones((1, 3, 2, 2), "float32")
    assert server.client.predict("regions", GREEN_PNG).version == "1"
    assert np.array_equal(server.client.run("regions", {"x": x})["y"], x)
    with pytest.raises(ModelLoadError, match="'Swirl'"):
        server.client.predict("unsupported", GREEN_PNG)
    assert np.array_equal(server.client.run("unsupported", {"x": x})["y"], x)


@pytest.mark.parametrize(
    ("path", "request_", "status", "message"),
    [
        ("colours", {"content": b"plain text"}, 400, "not a JPEG"),
        ("colours", {"content": GREEN_PNG[:-40]}, 400, "corrupt"),
        ("colours", {"data": {"photo.jpg": ""}}, 400, "--data-binary @FILE"),
        ("colours", {"files": {"image": GREEN_PNG}}, 400, "--data-binary"),
        ("colours", {"content": encode_image(Image.new("1", (70_000, 1)))}, 413, "65535"),
        ("colours?timeout=1e-9", {"content": GREEN_PNG}, 504, "deadline"),
        ("colours?timeout=soon", {"content": GREEN_PNG}, 400, "seconds"),
        ("colours/versions/2", {"content": GREEN_PNG}, 404, "no version"),
        ("affine", {"content": GREEN_PNG}, 400, "only tensors"),
    ],
    ids=range(9),
)
def test_invalid_request_gets_error_status(server, path, request_, status, message):
    response = server.http.post(f"/v1/pipelines/{path}", **request_)
    assert response.status_code == status
    assert message in response.json()["error"]
    assert server.client.predict("colours", GREEN_PNG)["classes"][0]["label"] == "green"


def test_client_reports_wrong_input_type(server):
    with pytest.raises(InvalidArgumentError, match="bytes of a file"):
        server.client.predict("colours", "photo.jpg")
    with pytest.raises(InvalidArgumentError, match="'classification'"):
        server.client.run("colours", {"x": np.ones(1)})


def test_stage_durations_are_recorded(server):
    def get_stage_counts():
        name = "oarlock_stage_duration_seconds_count"
        return [server.metric(name, model="boats", stage=stage) or 0 for stage in ("decode", "prepare", "detect")]

    before = get_stage_counts()
    server.http.post("/v1/pipelines/boats", content=GREEN_PNG).raise_for_status()
    assert get_stage_counts() == [count + 1 for count in before]
    assert server.metric("oarlock_requests_total", model="boats", api="pipeline_http", code="OK")


def test_change_to_external_model_reloads_pipeline(server, models, tmp_path):
    def predict_label():
        return server.client.predict("external", GREEN_PNG)["classes"][0]["label"]

    image_models.classifier(tmp_path)
    write_settings(models / "external", pipeline="classification", model=tmp_path)
    wait_until(lambda: server.http.get("/v2/models/external/ready").is_success)
    assert predict_label() == "green"
    (tmp_path / "inference.yml").write_text(
        yaml.safe_dump(image_models.CLASSIFIER_CONFIG | {"PostProcess": {"Topk": {"label_list": list("rgb")}}})
    )
    wait_until(lambda: predict_label() == "g")


def test_labels_and_paths_are_parsed_as_strings(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    image_models.classifier(tmp_path / "1.10")
    for model in ("1.10", "~/1.10"):
        settings = f"Pipeline: auto\nModel: {model}\nLabels: [1.50, no, 010]\ntop_k: 3\n"
        (tmp_path / "oarlock.yaml").write_text(settings, "utf-8-sig", newline="\r\n")
        with load_pipeline(tmp_path) as pipeline:
            assert [prediction["label"] for prediction in pipeline.predict(GREEN_PNG)["classes"]] == [
                "no",
                "010",
                "1.50",
            ]


def test_load_pipeline_merges_model_and_version_settings(tmp_path, monkeypatch):
    version = image_models.classifier(tmp_path / "2", settings="top_k: 1")
    (tmp_path / "oarlock.yaml").write_text("pipeline: auto\nlabels: [r, g, b]\ntop_k: 3")
    monkeypatch.chdir(version)
    for path in (version, "."):
        with load_pipeline(path) as pipeline:
            assert [prediction["label"] for prediction in pipeline.predict(GREEN_PNG)["classes"]] == ["g"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"det": "a", "rec": "b"}, "add `pipeline: ocr`"),
        ({"pipeline": "auto", "model": "absent"}, "absent: no such file"),
    ],
)
def test_invalid_settings_fail_server_start(tmp_path, settings, message):
    with pytest.raises(ModelLoadError, match=message):
        InferenceService(Settings(paths=[write_settings(tmp_path, **settings)])).load_models()


def test_admission_control_applies_to_pipelines(models):
    def run_pipeline(image, timeout_seconds):
        context = RequestContext("test", service.clock, timeout_seconds)
        context.model_name = "colours"
        return service.run_pipeline(context, image)

    service = InferenceService(Settings(paths=[models / "colours"], max_run_bytes=1 << 20))
    service.load_models()
    with pytest.raises(TooLargeError, match="max_run_bytes"):
        run_pipeline(GREEN_PNG, 60)
    with pytest.raises(DeadlineExceededError, match="before the request could run"):
        run_pipeline(encode_image(Image.new("RGB", (8, 8))), 0)
    service.repository.close()


def test_serving_tensors_imports_no_image_library(models):
    script = (
        "import sys, oarlock.process.lifecycle, oarlock.cli.run\n"
        "from oarlock.serving.inference_service import InferenceService, Settings\n"
        "InferenceService(Settings(paths=sys.argv[1:])).load_models()\n"
        "print(sorted({'cv2', 'PIL', 'pyclipper', 'huggingface_hub'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, models / "regions"], text=True).strip() == "[]"


def make_card_selector(name):
    return (
        f"[...document.querySelectorAll('section')].find(s => s.querySelector('h2').textContent == {json.dumps(name)})"
    )


def test_status_page_lists_models_and_draws_results(server, tmp_path):
    photo, text_file = tmp_path / "photo.png", tmp_path / "note.txt"
    photo.write_bytes(GREEN_PNG)
    text_file.write_text("no image")

    def drop_file(name, file=photo):
        tab.drop(f"{make_card_selector(name)}.querySelector('.drop')", file)
        return tab.wait_for(
            f"{make_card_selector(name)}.querySelector('.result:not([hidden]), .outcome.error')?.innerText"
        )

    def read_pixel(name, x, y):
        return tab.evaluate(
            f"[...{make_card_selector(name)}.querySelector('canvas').getContext('2d').getImageData({x},{y},1,1).data]"
        )[:3]

    with browser(tmp_path / "profile") as tab:
        tab.send("Page.navigate", url=f"http://{server.http_address}/")
        assert "inputxfloat32[-1, 4]" in tab.wait_for(f"{make_card_selector('affine')}?.textContent")
        assert "fc_fuse_pass" in tab.evaluate(f"{make_card_selector('affine')}.textContent")
        assert tab.evaluate(f"{make_card_selector('affine')}.querySelector('.drop').hidden")

        assert drop_file(MARKUP_NAME).split() == ["Result", "Score", "green", "1.000", "<b>blue</b>", "0.200"]
        assert "buoy" in drop_file("boats")
        assert read_pixel("boats", 50, 80) != read_pixel("boats", 20, 110) == [0, 255, 51]
        assert "1.000" in drop_file("regions")
        assert np.abs(read_pixel("regions", 9, 9) - np.add(get_class_colour(1), (0, 255, 51)) / 2).max() < 3
        assert not [e for e in tab.events if e["method"] == "Runtime.exceptionThrown"]
        assert not [
            e for e in tab.events if e["method"] == "Log.entryAdded" and e["params"]["entry"]["level"] == "error"
        ]
        assert "not a JPEG" in drop_file("colours", text_file)

        figures_expression = f"{make_card_selector('affine')}.querySelector('.figures').innerText"
        before = tab.evaluate(figures_expression)
        server.client.run("affine", {"x": np.ones((1, 4), "float32")})
        tab.wait_for(f"{figures_expression} != {json.dumps(before)}")
        assert not tab.evaluate("document.querySelectorAll('img, b').length")
        requested_urls = [
            e["params"]["request"]["url"] for e in tab.events if e["method"] == "Network.requestWillBeSent"
        ]
        assert all(url.startswith((f"http://{server.http_address}/", "data:")) for url in requested_urls)
        (tmp_path / "page.png").write_bytes(base64.b64decode(tab.send("Page.captureScreenshot")["data"]))


def test_status_page_is_public_but_its_data_requires_token(models):
    with running_server(models / "colours", env={"OARLOCK_TOKEN": "secret"}) as server:
        assert "colours" not in server.http.get("/").raise_for_status().text
        assert server.http.get("/v1/models").status_code == 401
        assert server.http.post("/v1/pipelines/colours", content=GREEN_PNG).status_code == 401


@pytest.mark.slow
def test_served_ocr_result_is_independent_of_traffic(tmp_path):
    pages = [encode_image(render_page([f"Ferry {n}", "North pier " * n], (120 + 150 * n, 130))) for n in range(1, 5)]
    with running_server(write_settings(tmp_path / "ocr", **ocr_settings())) as server, ThreadPoolExecutor(8) as pool:
        serial_results = [server.http.post("/v1/pipelines/ocr", content=page).json() for page in pages]
        assert get_texts(serial_results[1]) == ["Ferry 2", "North pier North pier"]
        assert list(pool.map(lambda page: server.client.predict("ocr", page), pages * 25)) == serial_results * 25
