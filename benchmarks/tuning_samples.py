"""Seeded samples for `oarlock tune`: rendered pages, and variations of a portrait and of ten digits."""

import numpy as np
from PIL import Image, ImageEnhance

from tests.support.data import REPOSITORY, shared
from tests.support.pages import random_page

DIGITS_DIRECTORY = REPOSITORY / "examples" / "models" / "digits"


def write_page(output_directory, seed):
    (output_directory / f"{seed}.jpg").write_bytes(random_page(seed)[0])


def write_portrait(output_directory, seed):
    """With random cropping, rotation, mirroring, brightness, contrast and saturation."""
    rng = np.random.default_rng(seed)
    with Image.open(shared("samples", "portrait.jpg")) as original:
        image = original.convert("RGB").rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR)
    margins = rng.uniform(0, 0.2, (2, 2)) * image.size
    image = image.crop((*margins[0], *(image.size - margins[1]))).resize((512, 288))
    if rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(rng.uniform(0.6, 1.3))
    image.save(output_directory / f"{seed}.jpg", quality=int(rng.integers(60, 95)))


def write_digits(output_directory, seed):
    """A batch of 64, each with random rotation, translation and noise."""
    rng = np.random.default_rng(seed)
    originals = np.loadtxt(DIGITS_DIRECTORY / "held_out.csv", np.float32, delimiter=",")[:, 1:].reshape(-1, 8, 8) / 16
    transformed = [
        Image.fromarray(pixels).rotate(
            rng.uniform(-15, 15), Image.Resampling.BILINEAR, translate=tuple(rng.uniform(-0.7, 0.7, 2))
        )
        for pixels in rng.choice(originals, 64)
    ]
    noisy = np.array(transformed)[:, None] + rng.normal(0, 0.1, (64, 1, 8, 8))
    np.save(output_directory / f"{seed}.npy", noisy.clip(0, 1).astype(np.float32))
