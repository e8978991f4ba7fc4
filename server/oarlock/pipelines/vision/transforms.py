"""Handlers for the preprocessing steps that each suite exports. Their parameters have the names of a step's arguments.

Suites share step names, but differ in defaults and in the order of width and height.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, TypeAlias

import cv2
from pydantic import BeforeValidator, PositiveInt

from oarlock.pipelines.exported import ProcessingStep
from oarlock.pipelines.vision.preprocessing import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Preprocessor,
    make_scaling_rule,
    round_up,
)

StepHandlers: TypeAlias = Mapping[str, Callable[..., None]]

_INTERPOLATIONS = {
    "nearest": cv2.INTER_NEAREST,
    "linear": cv2.INTER_LINEAR,
    "bilinear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "bicubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4,
    "lanczos4": cv2.INTER_LANCZOS4,
}


def _make_broadcast_validator(count: int) -> BeforeValidator:
    def broadcast_value(value: Any) -> Any:
        values = value if isinstance(value, list) else [value]
        return values * count if len(values) == 1 else values

    return BeforeValidator(broadcast_value)


def _parse_fraction(value: Any) -> Any:
    """Paddle evaluates such strings as "1./255."."""
    if isinstance(value, str) and "/" in value:
        numerator, _, denominator = value.partition("/")
        return float(numerator) / float(denominator) if float(denominator) else value
    return value


SizePair = Annotated[tuple[PositiveInt, PositiveInt], _make_broadcast_validator(2)]
ChannelValues = Annotated[tuple[float, float, float], _make_broadcast_validator(3)]
FractionOrFloat = Annotated[float, BeforeValidator(_parse_fraction)]
Interpolation = Annotated[
    Literal[0, 1, 2, 3, 4], BeforeValidator(lambda name: _INTERPOLATIONS.get(str(name).lower(), name))
]


def build_preprocessor(steps: Iterable[ProcessingStep], handlers: StepHandlers) -> Preprocessor:
    preprocessor = Preprocessor()
    for step in steps:
        step.call_handler(handlers, preprocessor)
    return preprocessor


def _skip_layout_step(_: Preprocessor) -> None:
    """Every network already receives NCHW."""


def _skip_label_step(_: Preprocessor, **_arguments: Any) -> None:
    """The step encodes the labels of training data, and does not change the image."""


def _add_normalize_image(
    preprocessor: Preprocessor,
    scale: FractionOrFloat = 1 / 255,
    mean: ChannelValues = IMAGENET_MEAN,
    std: ChannelValues = IMAGENET_STD,
    order: Literal["", "hwc", "chw"] | None = "",
    channel_num: Literal[3] = 3,
) -> None:
    preprocessor.add_normalisation(scale, mean, std)


def _add_resize_image(
    preprocessor: Preprocessor,
    size: SizePair | None = None,
    resize_short: PositiveInt | None = None,
    interpolation: Interpolation | None = None,
    backend: Literal["cv2", "pil"] = "cv2",
) -> None:
    method, use_pillow = cv2.INTER_LINEAR if interpolation is None else interpolation, backend == "pil"
    if resize_short:
        preprocessor.add_resize(make_scaling_rule(lambda short, _: resize_short / short), method, use_pillow=use_pillow)
    elif size:
        preprocessor.add_resize(lambda *_: size, method, use_pillow=use_pillow)
    else:
        raise ValueError("ResizeImage needs size or resize_short")


def _add_crop_image(preprocessor: Preprocessor, size: SizePair = (224, 224)) -> None:
    preprocessor.add_centre_crop(*size)


CLASSIFICATION: StepHandlers = {
    "ResizeImage": _add_resize_image,
    "CropImage": _add_crop_image,
    "NormalizeImage": _add_normalize_image,
    "ToCHWImage": _skip_layout_step,
}


def _add_detection_resize(
    preprocessor: Preprocessor, target_size: SizePair, keep_ratio: bool = True, interp: Interpolation = 1
) -> None:
    fit_target = make_scaling_rule(lambda short, long: min(min(target_size) / short, max(target_size) / long))
    preprocessor.add_resize(fit_target if keep_ratio else lambda *_: (target_size[1], target_size[0]), interp)


def _add_detection_normalize(
    preprocessor: Preprocessor,
    mean: ChannelValues = IMAGENET_MEAN,
    std: ChannelValues = IMAGENET_STD,
    is_scale: bool = True,
    norm_type: Literal["mean_std", "none"] = "mean_std",
) -> None:
    preprocessor.add_normalisation(1 / 255 if is_scale else 1, *((mean, std) if norm_type == "mean_std" else (0, 1)))


def _add_detection_pad(preprocessor: Preprocessor, size: SizePair, fill_value: ChannelValues = (114, 114, 114)) -> None:
    preprocessor.add_padding(lambda *_: (size[1], size[0]), fill_value)


def _add_pad_stride(preprocessor: Preprocessor, stride: int = 0) -> None:
    if stride > 0:
        preprocessor.add_padding(lambda width, height: (round_up(width, stride), round_up(height, stride)), 0)


DETECTION: StepHandlers = {
    "Resize": _add_detection_resize,
    "NormalizeImage": _add_detection_normalize,
    "Pad": _add_detection_pad,
    "PadStride": _add_pad_stride,
    "Permute": _skip_layout_step,
}


def _add_segmentation_resize(
    preprocessor: Preprocessor,
    target_size: SizePair = (512, 512),
    keep_ratio: bool = False,
    size_divisor: PositiveInt | None = None,
    interp: Interpolation = 1,
) -> None:
    fit_target = make_scaling_rule(lambda short, long: min(min(target_size) / short, max(target_size) / long))

    def compute_size(width: int, height: int) -> tuple[int, int]:
        new_width, new_height = fit_target(width, height) if keep_ratio else target_size
        return round_up(round(new_width), size_divisor or 1), round_up(round(new_height), size_divisor or 1)

    preprocessor.add_resize(compute_size, interp)


def _add_segmentation_normalize(
    preprocessor: Preprocessor, mean: ChannelValues = (0.5,) * 3, std: ChannelValues = (0.5,) * 3
) -> None:
    preprocessor.add_normalisation(1 / 255, mean, std)


def _add_resize_by_long(preprocessor: Preprocessor, long_size: PositiveInt) -> None:
    preprocessor.add_resize(make_scaling_rule(lambda _, long: long_size / long))


def _add_resize_by_short(preprocessor: Preprocessor, short_size: PositiveInt, max_size: float = 1e10) -> None:
    preprocessor.add_resize(make_scaling_rule(lambda short, long: min(short_size / short, max_size / long)))


def _add_segmentation_pad(
    preprocessor: Preprocessor,
    target_size: SizePair,
    im_padding_value: ChannelValues = (127.5,) * 3,
    label_padding_value: int = 255,
) -> None:
    preprocessor.add_padding(lambda *_: target_size, im_padding_value)


SEGMENTATION: StepHandlers = {
    "Resize": _add_segmentation_resize,
    "ResizeByLong": _add_resize_by_long,
    "ResizeByShort": _add_resize_by_short,
    "Padding": _add_segmentation_pad,
    "Normalize": _add_segmentation_normalize,
}
PADDLEX_SEGMENTATION_RESIZE_DEFAULTS = {"keep_ratio": True, "size_divisor": 32}  # where unlike PaddleSeg's


def _set_channel_order(
    preprocessor: Preprocessor, img_mode: Literal["RGB", "BGR"] = "RGB", channel_first: Literal[False] = False
) -> None:
    preprocessor.is_bgr = img_mode == "BGR"


def _add_table_resize(preprocessor: Preprocessor, max_len: PositiveInt, resize_bboxes: bool = False) -> None:
    preprocessor.add_resize(make_scaling_rule(lambda _, long: max_len / long))


def _add_table_pad(preprocessor: Preprocessor, size: SizePair) -> None:
    preprocessor.add_padding(lambda *_: (size[1], size[0]), 0)


_LABEL_STEPS = (
    "KeepKeys",
    "DetLabelEncode",
    "CTCLabelEncode",
    "MultiLabelEncode",
    "TableLabelEncode",
    "TableBoxEncode",
)
TEXT: StepHandlers = {
    "DecodeImage": _set_channel_order,
    "ToCHWImage": _skip_layout_step,
    **dict.fromkeys(_LABEL_STEPS, _skip_label_step),
}
TEXT_DETECTION: StepHandlers = {**TEXT, "NormalizeImage": _add_normalize_image}
TABLE: StepHandlers = {**TEXT_DETECTION, "ResizeTableImage": _add_table_resize, "PaddingTableImage": _add_table_pad}
