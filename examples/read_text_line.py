"""Read one line of text from an image, with a PaddleOCR recognition model that Oarlock is serving.

    oarlock serve path/to/ocrv4_rec
    python examples/read_text_line.py line.jpg --dictionary ppocr_keys_v1.txt

Needs Pillow, besides the client.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from oarlock_client import Client, OarlockError

HEIGHT, MIN_WIDTH = 48, 320  # as PP-OCR's recognisers were trained


def preprocess_image(image):
    """The image at the model's height: BGR, from -1 to 1, and padded on the right."""
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I;16"):
        upright = upright.point(lambda level: level / 257)  # convert() would clip 16-bit values, not scale them
    background = Image.new("RGBA", upright.size, "white")
    rgb_image = Image.alpha_composite(background, upright.convert("RGBA")).convert("RGB")
    width = max(round(rgb_image.width * HEIGHT / rgb_image.height), 1)
    pixels = np.asarray(rgb_image.resize((width, HEIGHT), Image.Resampling.BILINEAR), "float32")
    tensor = np.zeros((1, 3, HEIGHT, max(width, MIN_WIDTH)), "float32")
    tensor[0, :, :, :width] = pixels[:, :, ::-1].transpose(2, 0, 1) / 127.5 - 1
    return tensor


def decode_ctc(probabilities, characters):
    """Greedy CTC: the most probable class at each step, without repeats and blanks. Class 0 is the blank."""
    alphabet = ["", *characters, " "]
    if probabilities.shape[-1] != len(alphabet):
        model_character_count = probabilities.shape[-1] - 2
        raise ValueError(f"the dictionary has {len(characters)} characters, but the model has {model_character_count}")
    class_ids = probabilities.argmax(-1)
    return "".join(alphabet[index] for index in class_ids[np.diff(class_ids, prepend=-1) != 0])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image", type=Path)
    parser.add_argument("--dictionary", type=Path, required=True, help="the model's characters, one per line")
    parser.add_argument("--server", default="localhost:8001")
    parser.add_argument("--model", default="ocrv4_rec")
    arguments = parser.parse_args()
    try:
        characters = list(filter(None, arguments.dictionary.read_text("utf-8-sig").split("\n")))
        with Image.open(arguments.image) as image, Client(arguments.server) as client:
            [probabilities] = client.run(arguments.model, {"x": preprocess_image(image)}).values()
        print(decode_ctc(probabilities[0], characters))
    except (OarlockError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
