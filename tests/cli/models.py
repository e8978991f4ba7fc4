from xml.etree import ElementTree

import oarlock
from tests.runtime.programs import loop
from tests.support.data import REPOSITORY
from tests.support.tiny_models import build, save

DIGITS = REPOSITORY / "examples" / "models" / "digits"
MARKUP_NAME = "[bold]<b>&\x1b[31m模型"


def save_loop_model(directory):
    return save(oarlock.with_feed_fetch(loop(), ["x"], ["y"]), directory)


def save_unary_model(directory, op_types, output_name="y"):
    names = ["x", *(f"v{index}" for index in range(len(op_types) - 1)), output_name]
    ops = [(op_type, {"X": names[i]}, {"Out": names[i + 1]}, {}) for i, op_type in enumerate(op_types)]
    return save(build({"x": ("float32", [-1, 4])}, ops, {output_name: ("float32", [-1, 4])}), directory)


def read_svg_texts(path):
    return list(ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text"))
