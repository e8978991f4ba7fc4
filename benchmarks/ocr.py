"""Pages per second through the OCR pipeline, from JPEG bytes to text, against RapidOCR with the same models."""

import json
from types import SimpleNamespace

import numpy as np

from benchmarks.candidates import CORE_COUNT, OARLOCK, BenchmarkCandidate
from benchmarks.comparison import Comparison, TimeBudget
from benchmarks.contenders import worker
from benchmarks.environments import site_packages
from benchmarks.suite import RequestSet
from tests.support.data import shared
from tests.support.pages import agreement, ocr_settings, random_page

PEER_ENGINES = {"RapidOCR, ONNX Runtime": "onnxruntime", "RapidOCR, OpenVINO": "openvino"}
MIN_CHARACTER_ACCURACY = 0.98
MIN_ROUND_SECONDS = 0.6  # one page takes most of this
RENDERED_PAGE_COUNT = 64


class PageComparison(Comparison):
    """`pages` are (JPEG bytes, lines). With several, each is timed once, so no variant is compiled for its size."""

    def __init__(self, label, pages, budget, log_failure):
        source_arrays = {str(index): np.frombuffer(jpeg, np.uint8) for index, (jpeg, _) in enumerate(pages)}
        requests = [{name: (array.shape, None)} for name, array in source_arrays.items()]
        workload = SimpleNamespace(compute_expected_outputs=lambda feeds: {})
        super().__init__(workload, RequestSet(label, source_arrays, requests), budget, log_failure)
        self.expected_lines = pages[0][1]

    def _validate_outputs(self, candidate):
        lines = candidate.run_request(0)["texts"].tolist()
        accuracy = agreement([lines], [self.expected_lines], spaces=not self.is_random)
        assert accuracy >= MIN_CHARACTER_ACCURACY, (
            f"character accuracy is {accuracy:.1%}, below {MIN_CHARACTER_ACCURACY:.0%}"
        )


def measure_pipeline(budget, log_failure):
    """Yields (label, row) for each sample page, and for a sequence of rendered pages."""
    budget = TimeBudget(max(budget.seconds, MIN_ROUND_SECONDS * budget.round_count), budget.round_count)
    settings = {key: str(value) for key, value in ocr_settings().items()}
    candidates = [BenchmarkCandidate(OARLOCK, worker(None, OARLOCK), "OarlockPipelineRunner", settings)]
    for product, engine in PEER_ENGINES.items():
        arguments = {"packages_directory": str(site_packages("rapidocr")), "engine": engine, "thread_count": CORE_COUNT}
        candidates.append(BenchmarkCandidate(product, worker(None, product), "RapidOcr", arguments))

    reference_lines = json.loads(shared("references", "ocr_pipeline.json").read_text("utf-8"))
    pages_by_label = {
        name: [(shared("samples", name).read_bytes(), [line["text"] for line in lines])]
        for name, lines in reference_lines.items()
    }
    pages_by_label["rendered pages, each new"] = [random_page(seed) for seed in range(RENDERED_PAGE_COUNT)]
    for label, pages in pages_by_label.items():
        yield label, PageComparison(label, pages, budget, log_failure).time_candidates(candidates)
    for candidate in candidates:
        candidate.unload_runner()
