"""Convert a model to ONNX for the peers, with paddle2onnx 1.x for protobuf programs and 2.x for PIR."""

import paddle2onnx
from predictor import make_config


def convert_model(model_directory, onnx_path):
    config = make_config(model_directory)
    # 2.x would otherwise install its optional optimiser. Both engines fold constants anyway.
    options = {"optimize_tool": None} if paddle2onnx.__version__.startswith("2") else {}
    paddle2onnx.export(config.prog_file(), config.params_file(), onnx_path, opset_version=14, **options)
