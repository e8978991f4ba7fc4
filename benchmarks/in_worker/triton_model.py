"""Paddle Inference as a model of Triton's Python backend, in the backend's process and with no proxy."""

import json
import sys

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments):
        config = json.loads(arguments["model_config"])
        settings = {name: value["string_value"] for name, value in config["parameters"].items()}
        sys.path[:0] = settings["python_path"].split(":")
        from runners import PaddleRunner

        self.runner = PaddleRunner(settings["model_directory"], int(settings["thread_count"]))

    def execute(self, requests):
        inputs = [{tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests]
        if len(inputs) == 1:
            return [_make_response(self._run_tensors(inputs[0]))]
        outputs = self._run_tensors({name: np.concatenate([tensors[name] for tensors in inputs]) for name in inputs[0]})
        split_indexes = np.cumsum([len(next(iter(tensors.values()))) for tensors in inputs[:-1]])
        parts = zip(*(np.split(value, split_indexes) for value in outputs.values()), strict=True)
        return [_make_response(dict(zip(outputs, part, strict=True))) for part in parts]

    def _run_tensors(self, tensors):
        lods = {name.removesuffix(".lod"): [value.tolist()] for name, value in tensors.items() if name.endswith(".lod")}
        return self.runner.run({name: (tensors[name], lods.get(name)) for name in self.runner.inputs})


def _make_response(outputs):
    return triton.InferenceResponse([triton.Tensor(name, value) for name, value in outputs.items()])
