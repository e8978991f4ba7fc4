"""Measures memory and load time. `python -m tests.runtime.measures` prints the figures in docs/library.md.

Memory is measured in a subprocess. For the GC peaks, malloc there returns every large block to the system immediately,
so that the resident size follows the live allocations.
"""

import json
import os
import subprocess
import sys
import time

import numpy as np
import psutil

import oarlock
from oarlock.program import BlockRef
from tests.oracle import PADDLE3
from tests.support.data import REPOSITORY
from tests.support.models import export_network, noise

MB = 1e6


def run_in_subprocess(function, *arguments, environment=()):
    source = f"from {__spec__.name} import json, {function.__name__} as f; print(json.dumps(f(*{arguments!r})))"
    result = subprocess.run(
        [sys.executable, "-c", source],
        env=os.environ | dict(environment),
        cwd=REPOSITORY,
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(result.stdout)


def get_resident_bytes():
    return psutil.Process().memory_info().rss


def export_resnet50():
    return str(export_network(PADDLE3, "models.resnet50()", x=([-1, 3, 224, 224], noise((2, 3, 224, 224)))))


def measure_gc_peaks(model_directory, passes):
    """For GC on and off: the executor's `run_peak_bytes`, and the largest increase in resident memory between steps."""
    return run_in_subprocess(
        _measure_gc_peaks, model_directory, passes, environment={"MALLOC_MMAP_THRESHOLD_": "16384"}
    )


def _measure_gc_peaks(model_directory, passes):
    # On ONNX Runtime, freed tensors stay resident in its arena.
    model = oarlock.load(model_directory, "onednn", passes, threads=1, op_by_op=True)
    feeds, peaks = {"x": noise((1, 3, 224, 224))}, {}
    for name, threshold in (("on", 0), ("off", -1)):
        resident_samples = [get_resident_bytes()]

        def observe_step(step, scope, state, resident_samples=resident_samples):
            results = step.run(scope, state)
            resident_samples.append(get_resident_bytes())
            return results

        model.run_observed(feeds, observe_step, gc_threshold=threshold)
        peaks[name] = model.stats.snapshot().run_peak_bytes, max(resident_samples) - resident_samples[0]
    return peaks


def measure_load_cycles(model_directory, cycle_count):
    """The resident bytes and the thread count after each cycle of load, run and close."""
    return run_in_subprocess(_measure_load_cycles, str(model_directory), cycle_count)


def _measure_load_cycles(model_directory, cycle_count):
    samples = []
    for cycle in range(cycle_count):
        with oarlock.load(model_directory, ("onednn", "onnxruntime")[cycle % 2], threads=2) as model:
            # With more rows the variant count would depend on timing, and OpenVINO pools threads for its maximum.
            feeds = {spec.name: noise([1, *spec.shape[1:]]) for spec in model.inputs}
            model.specialise(feeds)
            model.run(feeds)
        samples.append((get_resident_bytes(), psutil.Process().num_threads()))
    return samples


def make_long_program(kind, layer_count):
    """Three ops per layer. Each `kind` is a program structure that could make the load time quadratic."""
    program = oarlock.Program()
    block, value = program.blocks[0], "x"
    block.add_var("x", "float32", [-1, 4, 8, 8])
    block.add_var("flag", "bool", [1])
    for layer in range(layer_count):
        prefix = "shared" if kind == "shared weights" else f"layer{layer}"
        w = program.add_weight(f"{prefix}.w", noise((4, 4, 3, 3), layer) / 6).name
        b = program.add_weight(f"{prefix}.b", np.full(4, 0.1, "float32")).name
        conv, biased, result = ["x"] * 3 if kind in ("in place", "branches") else [f"{n}{layer}" for n in "cbr"]
        target_block = program.add_block() if kind == "branches" else block
        target_block.add_op("conv2d", {"Input": value, "Filter": w}, {"Output": conv}, paddings=[1, 1])
        target_block.add_op("elementwise_add", {"X": conv, "Y": b}, {"Out": biased}, axis=1)
        target_block.add_op("relu", {"X": biased}, {"Out": result})
        if target_block is not block:
            block.add_op(
                "conditional_block",
                {"Cond": "flag"},
                {},
                sub_block=BlockRef(target_block.index),
                is_scalar_condition=True,
            )
        value = result
    return oarlock.with_feed_fetch(program, ["x", "flag"], [value])


PROGRAM_KINDS = ("chain", "shared weights", "in place", "branches")


def measure_load_seconds(kind, layer_count, engine):
    program = make_long_program(kind, layer_count)
    start_time = time.process_time()
    oarlock.Model(program, engine=engine, threads=1, warm_up=False)
    return time.process_time() - start_time


def main():
    for passes in (True, False):
        peaks = measure_gc_peaks(export_resnet50(), passes)
        peaks_mb = {gc: [round(byte_count / MB, 1) for byte_count in pair] for gc, pair in peaks.items()}
        print(f"ResNet-50, passes={passes}:", peaks_mb)
    samples = measure_load_cycles(REPOSITORY / "examples/models/digits", 200)
    samples_by_cycle = {n: (round(samples[n - 1][0] / MB, 1), samples[n - 1][1]) for n in (20, 100, 200)}
    print("MB and threads after cycle", samples_by_cycle)
    for engine in ("onednn", "onnxruntime"):
        measure_load_seconds("chain", 1, engine)
        for kind in PROGRAM_KINDS:
            seconds = [round(measure_load_seconds(kind, layer_count, engine), 2) for layer_count in (100, 1000)]
            print(f"CPU seconds to load 300 and 3,000 ops, {kind}, {engine}: {seconds}")


if __name__ == "__main__":
    main()
