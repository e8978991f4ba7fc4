"""The benchmark harness must not time an incorrect output, nor overstate a speedup."""

import pytest

from benchmarks import report
from benchmarks.candidates import OARLOCK, ONNX_RUNTIME, OPENVINO, STATIC_OPENVINO, BenchmarkCandidate
from benchmarks.comparison import Comparison, TimeBudget
from benchmarks.contenders import worker
from benchmarks.results import CANNOT_RUN, INCORRECT_OUTPUT
from benchmarks.suite import SUITE
from tests.oracle import PADDLE2
from tests.support.models import export_network, noise


def test_speedup_is_against_fastest_successful_peer():
    def make_row(oarlock_seconds, **peers):
        names = {"openvino": OPENVINO, "ort": ONNX_RUNTIME, "static": STATIC_OPENVINO}
        peer_results = {
            names[peer]: {"seconds": seconds} if seconds else {"failure": INCORRECT_OUTPUT}
            for peer, seconds in peers.items()
        }
        return {OARLOCK: {"seconds": oarlock_seconds}} | peer_results

    rows = {
        "mlp/small": make_row([1e-5], openvino=[1e-4]),
        "mlp/large": make_row([1, 2, 4], openvino=[9, 9, 9], ort=[2, 6, 8], static=[1, 1, 1]),
        "encoder/small": make_row([2], openvino=[1], ort=None),
        "encoder/large": make_row([2], openvino=None, ort=None),
    }
    assert report.TABLES["engines"].compute_speedups({"engines": rows}) == {"encoder/small": 0.5, "mlp/large": 2}


@pytest.mark.slow
def test_only_candidates_with_correct_outputs_are_timed(tmp_path):
    [mlp] = [workload for workload in SUITE if workload.name == "mlp"]
    other_model = export_network(PADDLE2, "nn.Linear(256, 10)", input=([-1, 256], noise((1, 256))))
    process = worker(None, "test")
    directories = {"correct": mlp.get_directory(), "incorrect": other_model, "missing": tmp_path}
    candidates = [
        BenchmarkCandidate(name, process, "OarlockLibraryRunner", {"model_directory": str(directory)})
        for name, directory in directories.items()
    ]
    comparison = Comparison(mlp, mlp.make_requests("random"), TimeBudget(0.01, round_count=2), log_failure=print)
    try:
        results = comparison.time_candidates(candidates)
    finally:
        process.stop()
    assert len(results["correct"]["seconds"]) == 2
    assert results["incorrect"] == {"failure": INCORRECT_OUTPUT}
    assert results["missing"] == {"failure": CANNOT_RUN}
