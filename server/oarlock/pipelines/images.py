"""Decodes an image file of any supported format, bit depth and orientation to upright 8-bit RGB."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from oarlock.program import Array
from oarlock_client.errors import InvalidArgumentError, OarlockError, TooLargeError

MAX_SIDE = 65_535

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")
_SUBFILE_TYPE_TAG, _THUMBNAIL_OR_MASK_BITS = 254, 0b101  # of TIFF
_PHOTOMETRIC_TAG, _WHITE_IS_ZERO = 262, 0
_MAX_TIFF_FRAMES = 16
_WHITE_LEVELS = (255, 1023, 4095, 65_535)


class EncodedImage:
    """An image whose header has been validated, and whose pixels are still encoded."""

    def __init__(self, source: object, max_pixels: int) -> None:
        """`source` must be a file's bytes, its path, or an array."""
        with _convert_decoder_errors(max_pixels):
            self._image = image = _open_image(source)
            self.pixel_count = image.width * image.height
            if self.pixel_count > max_pixels or max(image.size) > MAX_SIDE:
                raise _make_too_large_error(f"{image.width} x {image.height} pixels", max_pixels)
            if isinstance(image, TiffImagePlugin.TiffImageFile) and _has_multiple_pages(image):
                raise InvalidArgumentError("the TIFF has several pages; send one page per request")
        self._max_pixels = max_pixels

    def decode(self) -> Array:
        """May be called once."""
        image = self._image
        del self._image
        with _convert_decoder_errors(self._max_pixels):
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith(("I", "F")):
                image = _convert_to_8_bits(image)
            if image.has_transparency_data:
                image = _composite_on_background(image.convert("RGBA"))
            return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _open_image(source: object) -> Image.Image:
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or not source.size or source.ndim < 2 or source.shape[2:] not in ((), (3,), (4,)):
            raise InvalidArgumentError(
                f"an image array must be uint8 grey, RGB or RGBA, got {source.dtype} of shape {list(source.shape)}"
            )
        return Image.fromarray(source)
    if isinstance(source, str | os.PathLike):
        try:
            source = Path(source).read_bytes()
        except OSError as error:
            raise InvalidArgumentError(f"cannot read {error.filename}: {error.strerror}") from None
    if not isinstance(source, bytes | bytearray | memoryview):
        raise InvalidArgumentError(f"image must be bytes, a path or an array, got {type(source).__name__}")
    if not len(source):
        raise InvalidArgumentError("the image is empty")
    return Image.open(io.BytesIO(source), formats=_FORMATS)


@contextmanager
def _convert_decoder_errors(max_pixels: int) -> Iterator[None]:
    try:
        yield
    except (OarlockError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise _make_too_large_error("too large", max_pixels) from None
    except UnidentifiedImageError:
        raise InvalidArgumentError("the data is not a JPEG, PNG, WebP, BMP, TIFF or GIF image") from None
    except Exception as error:  # Pillow's decoders raise many unrelated types
        raise InvalidArgumentError(f"the image is corrupt: {error}") from None


def _make_too_large_error(size: str, max_pixels: int) -> TooLargeError:
    return TooLargeError(
        f"the image is {size}; the limits are {max_pixels} pixels (max_pixels) and {MAX_SIDE} per side"
    )


def _has_multiple_pages(image: TiffImagePlugin.TiffImageFile) -> bool:
    for frame_index in range(1, _MAX_TIFF_FRAMES):
        try:
            image.seek(frame_index)
        except EOFError:
            image.seek(0)
            return False
        if not image.tag_v2.get(_SUBFILE_TYPE_TAG, 0) & _THUMBNAIL_OR_MASK_BITS:
            break
    return True


def _convert_to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip. Scanners use 10, 12 or all 16 bits, so the depth is inferred from the largest sample."""
    samples = np.asarray(image)
    if image.mode == "F":
        samples = np.nan_to_num(samples, posinf=0, neginf=0)
    max_sample = float(samples.max())
    white_levels = (1, *_WHITE_LEVELS) if image.mode == "F" else _WHITE_LEVELS
    white_level = next((level for level in white_levels if max_sample <= level), max_sample)
    grey = Image.fromarray((samples * np.float32(255 / white_level) + 0.5).clip(0, 255).astype(np.uint8))
    if getattr(image, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO:  # Pillow inverts only up to 8 bits
        grey = ImageOps.invert(grey)
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(samples != image.info["transparency"]))
    return grey


def _composite_on_background(image: Image.Image) -> Image.Image:
    """The background is white, or black if every visible pixel is light, as in text meant for a dark page."""
    alpha = image.getchannel("A")
    if alpha.getextrema()[0] == 255:
        return image
    visible_histogram = image.convert("L").histogram(alpha)
    is_light = sum(visible_histogram[:176]) < 0.001 * sum(visible_histogram)
    background = Image.new("RGB", image.size, "black" if is_light else "white")
    background.paste(image, mask=alpha)
    return background
