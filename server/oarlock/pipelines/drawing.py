"""Draws a pipeline's result on its image."""

import base64
import colorsys
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from oarlock.pipelines.base import Result
from oarlock.program import Array
from oarlock_client.errors import InvalidArgumentError

Colour = tuple[int, int, int]


def draw_result(pixels: Array, result: Result, font_path: Path | None = None) -> Image.Image:
    """Boxes and masks are drawn on the image, and recognised text on a white panel beside it.

    Pillow's default font has only Latin letters, so other scripts need `font_path`.
    """
    image = _overlay_mask(pixels, result["mask"]) if "mask" in result else Image.fromarray(pixels)
    canvas, line_width = ImageDraw.Draw(image), max(round(max(image.size) / 500), 1)
    font = _load_font(font_path, 8 + 5 * line_width)
    for cell in result.get("cells", ()):
        canvas.rectangle(cell["box"], outline=get_class_colour(2), width=line_width)
    for line in result.get("lines", ()):
        canvas.polygon([tuple(corner) for corner in line["box"]], outline=get_class_colour(0), width=line_width)
    for detection in result.get("objects", ()):
        left, top, right, bottom = detection["box"]
        colour = get_class_colour(detection["class_id"])
        canvas.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour, width=line_width)
        _draw_caption(canvas, (left, top), _format_caption(detection), font, colour)
    for index, prediction in enumerate(result.get("classes", [result] if "text" in result else ())):
        colour = get_class_colour(prediction.get("class_id", 0))
        _draw_caption(canvas, (0, index * 1.4 * font.size), _format_caption(prediction), font, colour)
    text_lines = [line for line in result.get("lines", ()) if "text" in line]
    return _append_text_panel(image, text_lines, font) if text_lines else image


def get_class_colour(class_id: int) -> Colour:
    """Hues are a golden angle apart, which keeps the first classes distinct."""
    rgb = colorsys.hls_to_rgb((0.58 + 0.382 * class_id) % 1, 0.42, 0.85)
    red, green, blue = (round(255 * component) for component in rgb)
    return red, green, blue


def _load_font(font_path: Path | None, size: int) -> Any:
    try:
        return ImageFont.truetype(font_path, size) if font_path else ImageFont.load_default(size)
    except OSError as error:
        raise InvalidArgumentError(f"cannot read the font {font_path}: {error}") from None


def _format_caption(prediction: Result) -> str:
    return f"{prediction.get('label', prediction.get('text'))} {prediction.get('score', prediction.get('share')):.2f}"


def _draw_caption(
    canvas: ImageDraw.ImageDraw, corner: tuple[float, float], text: str, font: Any, colour: Colour
) -> None:
    text, (left, top) = f" {' '.join(text.split())} ", corner
    canvas.rectangle((left, top, left + font.getlength(text), top + 1.3 * font.size), fill=colour)
    canvas.text(corner, text, fill="white", font=font)


def _overlay_mask(pixels: Array, encoded_mask: str) -> Image.Image:
    """Pixels of class 0, the background, are unchanged."""
    with Image.open(io.BytesIO(base64.b64decode(encoded_mask))) as png:
        mask = np.asarray(png)
    palette = np.array([get_class_colour(class_id) for class_id in range(int(mask.max()) + 1)], np.uint8)
    return Image.fromarray(np.where(mask[..., None] > 0, pixels // 2 + palette[mask] // 2, pixels))


def _append_text_panel(image: Image.Image, lines: list[Result], font: Any) -> Image.Image:
    combined = Image.new("RGB", (2 * image.width, image.height), "white")
    combined.paste(image)
    canvas = ImageDraw.Draw(combined)
    for line in lines:
        corners = np.add(line["box"], (image.width, 0))
        canvas.polygon([tuple(corner) for corner in corners.tolist()], outline=get_class_colour(0))
        short_side, long_side = sorted(np.hypot(*(corners[[1, 3]] - corners[0]).T))
        max_font_size = font.size * long_side / max(font.getlength(line["text"]), 1)
        line_font = font.font_variant(size=max(min(0.75 * short_side, 0.95 * max_font_size), 6))
        canvas.text(tuple(corners.mean(0)), line["text"], fill="black", font=line_font, anchor="mm")
    return combined
