"""Converts an image to a network's input. Resizing, cropping and padding run here, and normalisation in the network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import cv2
import numpy as np
from PIL import Image

from oarlock.program import Array
from oarlock_client.errors import InvalidArgumentError, TooLargeError

Size: TypeAlias = tuple[int, int]  # width, height
SizeRule: TypeAlias = Callable[[int, int], tuple[float, float]]  # maps a width and a height to new ones

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_MAX_RESIZED_PIXELS = 1 << 26
_PILLOW_FILTERS = {
    cv2.INTER_NEAREST: Image.Resampling.NEAREST,
    cv2.INTER_LINEAR: Image.Resampling.BILINEAR,
    cv2.INTER_CUBIC: Image.Resampling.BICUBIC,
    cv2.INTER_AREA: Image.Resampling.BOX,
    cv2.INTER_LANCZOS4: Image.Resampling.LANCZOS,
}


@dataclass(frozen=True)
class TransformedImage:
    pixels: Array
    content_size: Size  # of the top left region that is not padding
    scale: tuple[float, float] = (1.0, 1.0)  # of x and y, relative to the original image


@dataclass
class Preprocessor:
    """The network computes `pixel * gain + offset`. Both have an element per channel, in the network's order."""

    transforms: list[Callable[[TransformedImage], TransformedImage]] = field(default_factory=list)
    gain: Array = field(default_factory=lambda: np.ones(3))
    offset: Array = field(default_factory=lambda: np.zeros(3))
    is_bgr: bool = False
    dtype: type[np.generic] = np.uint8  # float32 if there is padding, whose value may not be a uint8

    def __call__(self, pixels: Array) -> TransformedImage:
        image = TransformedImage(pixels, get_image_size(pixels))
        for transform in self.transforms:
            image = transform(image)
        return replace(image, pixels=self.convert_pixels(image.pixels))

    def convert_pixels(self, pixels: Array) -> Array:
        """To the network's channel order and dtype."""
        reordered = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if self.is_bgr else pixels
        return np.ascontiguousarray(reordered, self.dtype)

    def add_normalisation(self, scale: float, mean: float | Sequence[float], std: float | Sequence[float]) -> None:
        if not np.all(std) or not scale:
            raise ValueError(f"a normalisation's scale and std cannot be zero, got scale {scale} and std {std}")
        self.gain, self.offset = self.gain * scale / std, (self.offset * scale - mean) / std

    def add_resize(self, rule: SizeRule, interpolation: int = cv2.INTER_LINEAR, *, use_pillow: bool = False) -> None:
        """The size that `rule` returns is rounded."""

        def apply_resize(image: TransformedImage) -> TransformedImage:
            width, height = get_image_size(image.pixels)
            target_width, target_height = rule(width, height)
            target_size = round(target_width), round(target_height)
            pixels = resize_image(image.pixels, target_size, interpolation, use_pillow=use_pillow)
            x_scale, y_scale = pixels.shape[1] / width, pixels.shape[0] / height
            content_size = round(image.content_size[0] * x_scale), round(image.content_size[1] * y_scale)
            return TransformedImage(pixels, content_size, (image.scale[0] * x_scale, image.scale[1] * y_scale))

        self.transforms.append(apply_resize)

    def add_centre_crop(self, width: int, height: int) -> None:
        def apply_crop(image: TransformedImage) -> TransformedImage:
            left, top = (image.pixels.shape[1] - width) // 2, (image.pixels.shape[0] - height) // 2
            if min(left, top) < 0:
                raise InvalidArgumentError(f"the image is smaller than the model's crop size, {width} x {height}")
            return TransformedImage(image.pixels[top : top + height, left : left + width], (width, height), image.scale)

        self.transforms.append(apply_crop)

    def add_padding(self, rule: Callable[[int, int], Size], fill_value: float | Sequence[float]) -> None:
        """Pad the right and the bottom. `fill_value` is the value after the normalisations added so far."""
        fill_pixel = ((np.asarray(fill_value) - self.offset) / self.gain)[:: -1 if self.is_bgr else 1]
        self.dtype = np.float32

        def apply_padding(image: TransformedImage) -> TransformedImage:
            size = get_image_size(image.pixels)
            width, height = rule(*size)
            if width < size[0] or height < size[1]:
                raise InvalidArgumentError(f"the image is larger than the model's padded size, {width} x {height}")
            return replace(image, pixels=pad_image(image.pixels.astype(np.float32), (width, height), fill_pixel))

        self.transforms.append(apply_padding)


def get_image_size(pixels: Array) -> Size:
    return pixels.shape[1], pixels.shape[0]


def resize_image(
    pixels: Array, size: Size, interpolation: int = cv2.INTER_LINEAR, *, use_pillow: bool = False
) -> Array:
    """Pillow antialiases when it downscales and OpenCV does not, so a model needs the one that it was trained with."""
    width, height = max(size[0], 1), max(size[1], 1)
    if (width, height) == get_image_size(pixels):
        return pixels
    if width * height > max(_MAX_RESIZED_PIXELS, pixels.shape[0] * pixels.shape[1]):
        raise TooLargeError(
            f"the image's aspect ratio is too extreme for this model, which would resize it to {width} x {height}; "
            f"the limit is {_MAX_RESIZED_PIXELS} pixels"
        )
    if use_pillow:
        return np.asarray(Image.fromarray(pixels).resize((width, height), _PILLOW_FILTERS[interpolation]))
    return cv2.resize(pixels, (width, height), interpolation=interpolation)


def resize_with_antialiasing(pixels: Array, size: Size) -> Array:
    """Linear interpolation skips pixels when it downscales by more than 2, which loses thin strokes."""
    while pixels.shape[1] > 2 * size[0] > 0 and pixels.shape[0] > 2 * size[1] > 0:
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return resize_image(pixels, size)


def pad_image(pixels: Array, size: Size, fill_pixel: Array) -> Array:
    right, bottom = size[0] - pixels.shape[1], size[1] - pixels.shape[0]
    return cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=fill_pixel.tolist())


def round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def make_scaling_rule(compute_scale: Callable[[int, int], float]) -> SizeRule:
    """A rule that keeps the aspect ratio. `compute_scale` takes the short side and the long side."""

    def scale_size(width: int, height: int) -> tuple[float, float]:
        scale = compute_scale(min(width, height), max(width, height))
        return width * scale, height * scale

    return scale_size
