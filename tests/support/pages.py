"""Rendered pages with known text, and the character accuracy of OCR results."""

import io
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from tests.support.data import shared

WORDS = (  # noqa: SIM905
    "harbour ferry ticket morning river bridge invoice total amount number street garden window yellow seven market "
    "delivery account balance quantity engine weather station journey platform coffee bread orange paper letter "
    "the of and to in for with on at by from is was are North South Monday Friday April October Limited Road"
).split()
SYSTEM_FONT_PATHS = sorted(Path("/usr/share/fonts/truetype/dejavu").glob("DejaVuS*[sfod].ttf"))


def ocr_settings(table=False):
    """PP-OCRv4, as RapidOCR ships it."""
    names = {"det": "ocrv4_det", "rec": "ocrv4_rec", "cls": "ocr_cls"} | ({"table": "slanet_plus"} if table else {})
    paths = {key: shared("models", name) for key, name in names.items()}
    return {"pipeline": "table" if table else "ocr", **paths, "dictionary": shared("samples", "ppocr_keys_v1.txt")}


def render_page(lines, size=(640, 240), height=28, font_path=None, text_colour="black", background="white", mode="RGB"):
    """Line i starts at (24, 24 + 1.8 * height * i)."""
    page = Image.new(mode, size, background)
    font = ImageFont.truetype(font_path, height) if font_path else ImageFont.load_default(height)
    for row, line in enumerate(lines):
        ImageDraw.Draw(page).text((24, 24 + 1.8 * height * row), line, fill=text_colour, font=font)
    return page


def encode_image(image, image_format="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, image_format, **options)
    return stream.getvalue()


def random_page(seed):
    """A slightly skewed, blurred and noisy JPEG of words and numbers, and its lines of text."""
    rng = random.Random(seed)
    height, font_path = rng.randint(14, 30), rng.choice([None, *SYSTEM_FONT_PATHS])
    width, line_count = rng.randint(22, 36) * height, rng.randint(8, 18)
    font = ImageFont.truetype(font_path, height) if font_path else ImageFont.load_default(height)

    def make_word():
        numbers = [str(rng.randint(0, 999)), f"{rng.uniform(0, 500):.2f}", f"{rng.randint(1, 99)}%"]
        return rng.choice(WORDS) if rng.random() < 0.75 else rng.choice(numbers)

    def make_line():
        words = [make_word() for _ in range(rng.choice([1, 1, 2, 3, 5, 8, 12]))]
        while font.getlength(" ".join(words)) > width - 60:
            words.pop()
        return " ".join(words)

    lines, background = [make_line() for _ in range(line_count)], (rng.randint(215, 255),) * 3
    page = render_page(
        lines, (width, round(48 + 1.8 * height * line_count)), height, font_path, (rng.randint(0, 70),) * 3, background
    )
    page = page.rotate(rng.choice([0, rng.uniform(-2, 2)]), Image.Resampling.BICUBIC, fillcolor=background)
    pixels = np.asarray(page.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.7))))
    noisy = pixels + np.random.default_rng(seed).normal(0, rng.uniform(0, 6), pixels.shape)
    noisy_page = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
    return encode_image(noisy_page, "JPEG", quality=rng.randint(60, 95)), lines


def get_texts(result):
    return [line["text"] for line in result["lines"]]


def compute_edit_distance(actual, expected):
    """The Levenshtein distance."""
    expected_characters, indexes = np.array(list(expected), str), np.arange(len(expected) + 1)
    row = indexes
    for character in actual:
        row = np.concatenate([[row[0] + 1], np.minimum(row[1:] + 1, row[:-1] + (expected_characters != character))])
        row = np.minimum.accumulate(row - indexes) + indexes
    return int(row[-1])


def agreement(actual_pages, expected_pages, *, spaces=True):
    """Character accuracy: 1 - edit distance / length. Each page is a list of lines in reading order."""

    def join_lines(lines):
        return " ".join(lines) if spaces else "".join("".join(lines).split())

    error_count = sum(
        compute_edit_distance(join_lines(actual), join_lines(expected))
        for actual, expected in zip(actual_pages, expected_pages, strict=True)
    )
    return 1 - error_count / sum(len(join_lines(expected)) for expected in expected_pages)
