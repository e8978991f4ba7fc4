"""Tiny image models whose outputs can be computed by hand, each saved with an export config like its suite's."""

import numpy as np
import yaml

from tests.support.tiny_models import build, save

IMAGE_TYPE = ("float32", [-1, 3, -1, -1])
CLASSIFIER_CONFIG = {
    "PreProcess": {
        "transform_ops": [
            {"ResizeImage": {"resize_short": 32}},
            {"CropImage": {"size": 24}},
            {"NormalizeImage": {"scale": "1./255.", "mean": [0, 0, 0], "std": [1, 1, 1], "order": ""}},
            {"ToCHWImage": None},
        ]
    },
    "PostProcess": {"Topk": {"topk": 2, "label_list": ["red", "green", "<b>blue</b>"]}},
}
DETECTOR_CONFIG = {
    "draw_threshold": 0.5,
    "Preprocess": [{"type": "Resize", "target_size": [32, 64], "keep_ratio": False, "interp": 2}, {"type": "Permute"}],
    "label_list": ["boat", "buoy"],
}
SEGMENTER_CONFIG = {"Deploy": {"transforms": [{"type": "Resize", "target_size": [64, 32]}, {"type": "Normalize"}]}}


def save_with_config(program, directory, config_name, config, settings=None):
    save(program, directory, settings)
    (directory / config_name).write_text(yaml.safe_dump(config))
    return directory


def classifier(directory, config=CLASSIFIER_CONFIG, settings=None):
    """A class's score is the mean of that channel."""
    ops = [("reduce_mean", {"X": "x"}, {"Out": "y"}, {"dim": [2, 3]})]
    return save_with_config(
        build({"x": IMAGE_TYPE}, ops, {"y": ("float32", [-1, 3])}), directory, "inference.yml", config, settings
    )


def save_detector(directory, config=DETECTOR_CONFIG):
    """It outputs the same boxes for any input, and scales them back to the image as PaddleDetection's exports do."""
    detections = np.array(
        [[0, 0.6, 0, 0, 32, 16], [1, 0.9, 16, 8, 80, 24], [0, 0.4, 1, 1, 2, 2], [-1, 1, 0, 0, 0, 0]], "f"
    )
    weights = {"detections": detections, "scale_columns": np.array([[0, 0, 0, 1, 0, 1], [0, 0, 1, 0, 1, 0]], "f")}
    weights["ones"] = np.array([1, 1, 0, 0, 0, 0], "f")
    ops = [
        ("matmul_v2", {"X": "scale_factor", "Y": "scale_columns"}, {"Out": "scales"}, {}),
        ("elementwise_add", {"X": "scales", "Y": "ones"}, {"Out": "divisors"}, {"axis": -1}),
        ("elementwise_div", {"X": "detections", "Y": "divisors"}, {"Out": "rows"}, {"axis": -1}),
    ]
    inputs = {"scale_factor": ("float32", [-1, 2]), "image": IMAGE_TYPE}
    return save_with_config(
        build(inputs, ops, {"rows": ("float32", [-1, 6])}, weights), directory, "infer_cfg.yml", config
    )


def build_identity_program():
    return build({"x": IMAGE_TYPE}, [("scale", {"X": "x"}, {"Out": "y"}, {"scale": 1.0})], {"y": IMAGE_TYPE})


def save_segmenter(directory, config=SEGMENTER_CONFIG):
    """A pixel's class is its largest channel."""
    return save_with_config(build_identity_program(), directory, "deploy.yaml", config)
