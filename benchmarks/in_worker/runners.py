"""Each way to run a model, behind one interface. This runs in the peers' environments, so imports are local.

`prepare_request` converts {name: (array, lod)} to the runner's request format, and is not timed. `run` is timed, and
returns the outputs as NumPy arrays by name.
"""

import numpy as np

ONEDNN_CACHED_SHAPE_COUNT = 64  # oneDNN caches primitives for each shape, by default without limit


class BenchmarkRunner:
    def prepare_request(self, feeds):
        return {name: data for name, (data, _) in feeds.items()}


class OarlockLibraryRunner(BenchmarkRunner):
    def __init__(self, model_directory):
        import oarlock

        self.run = oarlock.load(model_directory).run

    def prepare_request(self, feeds):
        from oarlock_client import LoDTensor

        return {name: LoDTensor(data, lod) if lod else data for name, (data, lod) in feeds.items()}


class OarlockClientRunner(OarlockLibraryRunner):
    def __init__(self, address, model_name):
        from oarlock_client import Client

        self.client, self.model_name = Client(address), model_name

    def run(self, feeds):
        return self.client.run(self.model_name, feeds)


class OarlockPipelineRunner:
    def __init__(self, **settings):
        from oarlock.pipelines import load_pipeline

        self.pipeline = load_pipeline(**settings)

    def prepare_request(self, feeds):
        [(jpeg, _)] = feeds.values()
        return jpeg.tobytes()

    def run(self, jpeg):
        return {"texts": [line["text"] for line in self.pipeline.predict(jpeg)["lines"]]}


class RapidOcr(OarlockPipelineRunner):
    """Its pinned engines are older, so it uses Oarlock's, and imports only the rest from `packages_directory`."""

    def __init__(self, packages_directory, engine, thread_count):
        import functools
        import importlib
        import sys
        import types

        sys.path.append(packages_directory)
        if engine == "openvino":
            from oarlock.engines.onednn.compilation import ov  # imported without its telemetry

            @functools.cache
            def get_float32_core():
                core = ov.Core()
                core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
                return core

            sys.modules["openvino.runtime"] = types.SimpleNamespace(Core=get_float32_core)
        thread_option = "inference_num_threads" if engine == "openvino" else "intra_op_num_threads"
        self.recognise_text = importlib.import_module(f"rapidocr_{engine}").RapidOCR(**{thread_option: thread_count})

    def run(self, jpeg):
        return {"texts": [text for _, text, _ in self.recognise_text(jpeg)[0] or ()]}


class PaddleRunner(BenchmarkRunner):
    def __init__(self, model_directory, thread_count):
        import paddle.inference
        from predictor import make_config

        config = make_config(model_directory)
        config.enable_mkldnn()
        config.set_mkldnn_cache_capacity(ONEDNN_CACHED_SHAPE_COUNT)
        config.set_cpu_math_library_num_threads(thread_count)
        self.predictor = paddle.inference.create_predictor(config)
        self.inputs = {name: self.predictor.get_input_handle(name) for name in self.predictor.get_input_names()}
        self.outputs = {name: self.predictor.get_output_handle(name) for name in self.predictor.get_output_names()}

    def prepare_request(self, feeds):
        return feeds

    def run(self, feeds):
        for name, (data, lod) in feeds.items():
            self.inputs[name].copy_from_cpu(data)
            if lod:
                self.inputs[name].set_lod(lod)
        self.predictor.run()
        return {name: handle.copy_to_cpu() for name, handle in self.outputs.items()}


class OpenVinoRunner(BenchmarkRunner):
    def __init__(self, file, thread_count, shapes=None):
        import openvino

        core = openvino.Core()
        model = core.read_model(file)
        if shapes:
            model.reshape({name: list(shape) for name, shape in shapes.items()})
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": thread_count,
        }
        self.request = core.compile_model(model, "CPU", settings).create_infer_request()

    def run(self, feeds):
        return dict(enumerate(self.request.infer(feeds, share_inputs=True).to_tuple()))


class OnnxRuntimeRunner(BenchmarkRunner):
    def __init__(self, file, thread_count):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        self.session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])

    def run(self, feeds):
        return dict(enumerate(self.session.run(None, feeds)))


class TritonClientRunner(BenchmarkRunner):
    """KServe v2 with binary tensors, over "grpc" or "http". A feed's LoD is sent as the tensor NAME.lod."""

    def __init__(self, address, model_name, protocol, output_names):
        import importlib

        self.api = importlib.import_module(f"tritonclient.{protocol}")
        self.client = self.api.InferenceServerClient(address)
        self.model_name, self.output_names = model_name, output_names

    def prepare_request(self, feeds):
        from tritonclient.utils import np_to_triton_dtype

        tensors = super().prepare_request(feeds)
        tensors |= {f"{name}.lod": np.array(lod[0], "int64") for name, (_, lod) in feeds.items() if lod}
        inputs = []
        for name, data in tensors.items():
            inputs.append(self.api.InferInput(name, data.shape, np_to_triton_dtype(data.dtype)))
            inputs[-1].set_data_from_numpy(data)
        return inputs

    def run(self, inputs):
        response = self.client.infer(self.model_name, inputs)
        return {name: response.as_numpy(name) for name in self.output_names}
