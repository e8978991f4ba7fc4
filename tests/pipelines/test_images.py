"""Every encoding of an image decodes to the same pixels, and invalid files are rejected before decoding."""

import random
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from oarlock.pipelines.base import MAX_PIXELS
from oarlock.pipelines.images import EncodedImage
from oarlock_client.errors import InvalidArgumentError, OarlockError, TooLargeError
from tests.support.pages import encode_image, render_page

PAGE = render_page(["Ferry 42"], (160, 72))
GREY = np.asarray(PAGE.convert("L"))
GREY_16_BIT = GREY.astype(np.uint16) * 257


def decode_image(file):
    return EncodedImage(file, MAX_PIXELS).decode()


def make_transparent_page(colour):
    image = Image.new("RGBA", PAGE.size, colour)
    image.putalpha(ImageOps.invert(PAGE.convert("L")))
    return image


def encode_with_colour_key(samples, key):
    """The background has a dark value that is marked as transparent."""
    return encode_image(Image.fromarray(np.where(GREY == 255, key, samples)), transparency=key)


ENCODERS = {
    "JPEG": lambda: encode_image(PAGE, "JPEG", quality=95, progressive=True),
    "CMYK JPEG": lambda: encode_image(PAGE.convert("CMYK"), "JPEG", quality=95),
    "grey JPEG": lambda: encode_image(PAGE.convert("L"), "JPEG", quality=95),
    "JPEG with a second frame": lambda: encode_image(PAGE, "MPO", quality=95, save_all=True, append_images=[PAGE]),
    "palette PNG": lambda: encode_image(PAGE.convert("P", palette=Image.Palette.ADAPTIVE)),
    "16-bit grey PNG": lambda: encode_image(Image.fromarray(GREY_16_BIT)),
    "12 bits in 16": lambda: encode_image(Image.fromarray(GREY_16_BIT >> 4)),
    "16-bit colour PNG": lambda: cv2.imencode(".png", np.dstack([GREY_16_BIT] * 3))[1].tobytes(),
    "transparent PNG": lambda: encode_image(make_transparent_page("black")),
    "transparent grey PNG": lambda: encode_image(make_transparent_page("black").convert("LA")),
    "transparent palette PNG": lambda: encode_image(make_transparent_page("black").quantize()),
    "PNG with a colour key": lambda: encode_with_colour_key(GREY | 1, 2),
    "16-bit PNG with a colour key": lambda: encode_with_colour_key(GREY_16_BIT, 3),
    "WebP": lambda: encode_image(PAGE, "WEBP", quality=95),
    "transparent WebP": lambda: encode_image(make_transparent_page("black"), "WEBP", lossless=True),
    "BMP": lambda: encode_image(PAGE, "BMP"),
    "GIF": lambda: encode_image(PAGE, "GIF"),
    "TIFF": lambda: encode_image(PAGE, "TIFF", compression="tiff_lzw"),
    "CMYK TIFF": lambda: encode_image(PAGE.convert("CMYK"), "TIFF"),
    "big-endian 16-bit TIFF": lambda: encode_image(Image.fromarray(GREY_16_BIT.astype(">u2")), "TIFF"),
    "float TIFF": lambda: encode_image(Image.fromarray(GREY / np.float32(255)), "TIFF"),
    "fax TIFF": lambda: encode_image(Image.fromarray(GREY > 127), "TIFF", compression="group4"),
    "array": lambda: np.asarray(PAGE),
    "grey array": lambda: GREY,
}


@pytest.mark.parametrize("image_format", ENCODERS)
def test_every_encoding_decodes_to_same_pixels(image_format):
    pixels = decode_image(ENCODERS[image_format]())
    assert (pixels.shape, pixels.dtype) == ((72, 160, 3), np.uint8)
    assert np.abs(pixels.astype(int) - PAGE).mean() < (3 if image_format == "fax TIFF" else 1)


def test_light_text_on_transparency_is_composited_on_black():
    assert (
        np.abs(decode_image(encode_image(make_transparent_page("white"))).astype(int) - ImageOps.invert(PAGE)).max()
        <= 1
    )


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "transposition"),
    [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (5, "TRANSPOSE"), (6, "ROTATE_90"), (8, "ROTATE_270")],
)
def test_exif_orientation_is_applied(image_format, orientation, transposition):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = encode_image(
        PAGE.transpose(Image.Transpose[transposition]),
        image_format,
        exif=exif,
        **({} if image_format == "TIFF" else {"quality": 95}),
    )
    assert np.abs(decode_image(file).astype(int) - PAGE).mean() < 1


def make_png_with_header_size(width, height):
    """Only the header declares this size; the pixel data is unchanged."""
    file = encode_image(PAGE)
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("file", "error", "message"),
    [
        (b"", InvalidArgumentError, "empty"),
        (b"%PDF-1.7\n", InvalidArgumentError, "not a JPEG"),
        (encode_image(PAGE, "PPM"), InvalidArgumentError, "not a JPEG"),
        (encode_image(PAGE, "TIFF", save_all=True, append_images=[PAGE]), InvalidArgumentError, "several pages"),
        (make_png_with_header_size(12_000, 12_000), TooLargeError, "12000 x 12000 .* 128000000 pixels"),
        (make_png_with_header_size(60_000, 60_000), TooLargeError, "max_pixels"),
        (make_png_with_header_size(1, 70_000), TooLargeError, "65535 per side"),
        (np.zeros((4, 4, 3)), InvalidArgumentError, "float64"),
        ("no such file.png", InvalidArgumentError, "cannot read no such file.png"),
    ],
    ids=range(9),
)
def test_invalid_image_is_rejected_before_decoding(file, error, message, monkeypatch):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("the image was decoded"))
    with pytest.raises(error, match=message):
        EncodedImage(file, MAX_PIXELS)


def test_truncated_file_is_rejected():
    with pytest.raises(InvalidArgumentError, match="corrupt"):
        decode_image(encode_image(PAGE, "JPEG")[:-200])


@pytest.mark.filterwarnings("ignore")
def test_corrupt_header_decodes_or_raises_oarlock_error():
    rng = random.Random(0)
    for image_format in ("JPEG", "palette PNG", "WebP", "BMP", "GIF", "TIFF", "big-endian 16-bit TIFF"):
        for _ in range(25):
            file = bytearray(ENCODERS[image_format]())
            file[rng.randrange(min(len(file), 200))] = rng.randrange(256)
            try:
                assert EncodedImage(file, 1 << 20).decode().shape[2] == 3
            except OarlockError as error:
                assert error.code in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED")
