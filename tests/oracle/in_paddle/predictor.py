"""Run a model directory with Paddle Inference."""

from pathlib import Path

import paddle.inference


def make_config(model_directory):
    model_directory = Path(model_directory)
    program, params = (
        next((path for pattern in patterns for path in sorted(model_directory.glob(pattern))), None)
        for patterns in (["*.pdmodel", "__model__", "*.json"], ["*.pdiparams", "params", "__params__"])
    )
    if program.name == "__model__" and params is None:
        config = paddle.inference.Config(str(model_directory))
    else:
        config = paddle.inference.Config(str(program), str(params or program.with_suffix(".pdiparams")))
    config.disable_gpu()
    config.disable_glog_info()
    return config


def run_predictor(predictor, feeds):
    """`feeds` and the result are {name: (array, lod)}."""
    for name, (data, lod) in feeds.items():
        handle = predictor.get_input_handle(name)
        handle.copy_from_cpu(data)
        if lod:
            handle.set_lod(lod)
    predictor.run()
    handles = {name: predictor.get_output_handle(name) for name in predictor.get_output_names()}
    return {name: (handle.copy_to_cpu(), handle.lod()) for name, handle in handles.items()}


def run_inference(cache_directory, model_directory, feeds, file_stats):
    """`file_stats` is unused here. It is part of the cache key, so that a changed model is run again."""
    paddle.disable_static()
    config = make_config(model_directory)
    config.switch_ir_optim(False)
    if hasattr(config, "disable_mkldnn"):
        config.disable_mkldnn()
    return run_predictor(paddle.inference.create_predictor(config), feeds)
