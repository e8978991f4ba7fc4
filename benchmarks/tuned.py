"""Models after `oarlock tune`, against OpenVINO and ONNX Runtime in float32."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np

from benchmarks.candidates import OARLOCK, ONNX_RUNTIME, OPENVINO, make_engine_candidates, make_library_candidates
from benchmarks.comparison import Comparison
from benchmarks.suite import SUITE, Workload, define_dense_requests
from benchmarks.tuning_samples import DIGITS_DIRECTORY, write_digits, write_page, write_portrait
from oarlock.config.tuned_file import FILE_NAME
from tests.oracle.paddles import PADDLE3
from tests.support.data import CACHE_DIRECTORY
from tests.support.pages import ocr_settings

PEERS = (OPENVINO, ONNX_RUNTIME)
TUNED_DIRECTORY = CACHE_DIRECTORY / "benchmarks" / "tuned"
SAMPLE_WRITERS = {  # {model: (function that writes one sample file, file count)}
    "ocrv4_det": (write_page, 64),
    "ocrv4_rec": (write_page, 64),
    "ocr_cls": (write_page, 64),
    "humanseg_v2_portrait": (write_portrait, 64),
    "digits": (write_digits, 40),
}


def _make_random_pixels(shape):
    return np.random.default_rng(0).random(shape, np.float32)


DIGIT_REQUESTS = define_dense_requests("image", _make_random_pixels, (1, 1, 8, 8), (64, 1, 8, 8), ())
WORKLOADS = [workload for workload in SUITE if workload.name in SAMPLE_WRITERS]
WORKLOADS.append(Workload("digits", lambda: DIGITS_DIRECTORY, DIGIT_REQUESTS, PADDLE3))


class TunedComparison(Comparison):
    def _validate_outputs(self, candidate):
        """`oarlock tune` has already validated Oarlock's decisions on the held-out samples."""
        if candidate.product != OARLOCK:
            super()._validate_outputs(candidate)


def tune_model(workload):
    """Tune a new copy of the model with one thread, which is how a saturated server runs it."""
    directory, original_directory = TUNED_DIRECTORY / workload.name, workload.get_directory()
    model_directory, samples_directory = directory / "model", directory / "samples"
    shutil.rmtree(directory, ignore_errors=True)
    model_directory.mkdir(parents=True)
    samples_directory.mkdir()
    for file in filter(lambda path: path.is_file(), original_directory.iterdir()):
        shutil.copyfile(file, model_directory / file.name)
    write_sample, file_count = SAMPLE_WRITERS[workload.name]
    for seed in range(file_count):
        write_sample(samples_directory, seed)
    arguments = ["tune", model_directory, "--samples", samples_directory, "--threads", "1"]
    if write_sample is write_page:
        settings = {key: "model" if path == original_directory else str(path) for key, path in ocr_settings().items()}
        (directory / "oarlock.yaml").write_text(json.dumps(settings))
        arguments += ["--pipeline", directory]
    subprocess.run([sys.executable, "-m", "oarlock.cli", *arguments], check=True)


def measure_tuned_model(workload, budget, log_failure):
    """The row for the copy that `tune_model` wrote, at the workload's large shape."""
    model_directory, request_set = TUNED_DIRECTORY / workload.name / "model", workload.make_requests("large")
    candidates = make_library_candidates(replace(workload, get_directory=lambda: model_directory))
    candidates += make_engine_candidates(workload)
    comparison = TunedComparison(workload, request_set, budget, log_failure)
    row = {"input": request_set.label} | comparison.time_candidates(candidates)
    for candidate in candidates:
        candidate.unload_runner()
    if (model_directory / FILE_NAME).exists():
        tuned_file = json.loads((model_directory / FILE_NAME).read_text())
        row["choice"] = f"{tuned_file['precision']}, {len(tuned_file['layers'])} layers"
        row["evidence"] = {key: tuned_file["evidence"][key] for key in ("task", "kept", "decisions")}
    return row
