"""A model that takes pixels. Normalisation and the arg max over classes are added to its program as ops."""

from collections.abc import Sequence

import numpy as np

from oarlock.pipelines.base import PipelineContext
from oarlock.pipelines.model_source import ModelSource
from oarlock.pipelines.vision.preprocessing import Preprocessor
from oarlock.program import Array, Block, Op, Program, code_of
from oarlock.runtime import Model
from oarlock_client.errors import ModelLoadError

_PIXELS_INPUT = "pixels"


class ImageNetwork:
    def __init__(
        self,
        source: ModelSource,
        preprocessor: Preprocessor,
        output_names: Sequence[str] = (),
        *,
        argmax_of: str | None = None,
        size: tuple[int | None, int | None] | None = None,
        extra_inputs: Sequence[str] = (),
    ) -> None:
        """`run` returns `output_names`, then three arrays for the scores named by `argmax_of`: for each time step,
        the top class, its score, and the score of the last class.

        `size` overrides the width and the height that the model declares.
        """
        image_name = source.image_input_name
        if unknown_inputs := [name for name in source.program.feed_names if name not in (image_name, *extra_inputs)]:
            raise ModelLoadError(f"{source.path}: a pipeline cannot feed the model's input {unknown_inputs[0]!r}")
        program = source.program.copy()
        width, height = size or source.declared_size
        _add_normalisation_ops(program, image_name, preprocessor, (1, height or -1, width or -1, 3))
        argmax_names = _add_argmax_ops(program, argmax_of, source.get_shape(argmax_of)[-1]) if argmax_of else ()
        _replace_fetch_ops(program.blocks[0], [*output_names, *argmax_names])
        try:
            self.model = Model(program, **source.options)
        except ModelLoadError as error:
            raise ModelLoadError(f"{source.path}: {error}") from error

    def run(
        self, pixels: Array, context: PipelineContext, *, single_threaded: bool = False, **extra_feeds: Array
    ) -> list[Array]:
        outputs = self.model.run(
            {_PIXELS_INPUT: pixels[None], **extra_feeds},
            deadline=context.deadline,
            single_threaded=single_threaded or context.single_threaded,
        )
        return [np.asarray(output) for output in outputs.values()]

    def specialise(self, pixels: Array) -> None:
        """Compile a single-threaded variant for the shape of `pixels` now."""
        self.model.specialise({_PIXELS_INPUT: pixels[None]}, single_threaded=True)


def _add_normalisation_ops(
    program: Program, image_name: str, preprocessor: Preprocessor, shape: tuple[int, ...]
) -> None:
    """Feed NHWC pixels instead of `image_name`, and compute `image_name` from them."""
    block, prologue = program.blocks[0], Block()
    if program.find_var(_PIXELS_INPUT):
        raise ModelLoadError(f"the model has a variable named {_PIXELS_INPUT!r}, which is reserved for pipelines")
    block.add_var(_PIXELS_INPUT, preprocessor.dtype, shape)
    planar, floats, scaled = (block.add_var(f"{_PIXELS_INPUT}@{name}").name for name in ("planar", "floats", "scaled"))
    gain, offset = (
        program.add_weight(f"{_PIXELS_INPUT}@{name}", values.astype(np.float32).reshape(1, 3, 1, 1)).name
        for name, values in [("gain", preprocessor.gain), ("offset", preprocessor.offset)]
    )
    prologue.add_op("cast", {"X": _PIXELS_INPUT}, {"Out": floats}, out_dtype=code_of(np.dtype(np.float32)))
    prologue.add_op("transpose2", {"X": floats}, {"Out": planar}, axis=[0, 3, 1, 2])
    prologue.add_op("elementwise_mul", {"X": planar, "Y": gain}, {"Out": scaled}, axis=-1)
    prologue.add_op("elementwise_add", {"X": scaled, "Y": offset}, {"Out": image_name}, axis=-1)
    [feed_index] = [i for i, op in enumerate(block.ops) if op.type == "feed" and op.output_names == [image_name]]
    block.ops[feed_index].outputs["Out"] = [_PIXELS_INPUT]
    block.ops[feed_index + 1 : feed_index + 1] = prologue.ops


def _add_argmax_ops(program: Program, scores: str, class_count: int) -> tuple[str, str, str]:
    """On oneDNN `arg_max` is a sort, which takes a seventh of a recogniser's time, so this uses two `reduce_max`.

    The first maximum is the one with the largest reversed index. The returned index is a float.
    """
    block = program.blocks[0]
    suffixes = ("max", "is_max", "mask", "masked_indexes", "reversed_index", "index", "last")
    max_score, is_max, mask, masked_indexes, reversed_index, index, last_score = (
        block.add_var(f"{scores}@{suffix}").name for suffix in suffixes
    )
    reversed_range = np.arange(class_count, dtype=np.float32)[::-1].copy()
    reversed_indexes = program.add_weight(f"{scores}@reversed_indexes", reversed_range).name
    block.add_op("reduce_max", {"X": scores}, {"Out": max_score}, dim=[-1], keep_dim=True)
    block.add_op("equal", {"X": scores, "Y": max_score}, {"Out": is_max})
    block.add_op("cast", {"X": is_max}, {"Out": mask}, out_dtype=code_of(np.dtype(np.float32)))
    block.add_op("elementwise_mul", {"X": mask, "Y": reversed_indexes}, {"Out": masked_indexes}, axis=-1)
    block.add_op("reduce_max", {"X": masked_indexes}, {"Out": reversed_index}, dim=[-1], keep_dim=True)
    block.add_op("scale", {"X": reversed_index}, {"Out": index}, scale=-1.0, bias=class_count - 1.0)
    block.add_op(
        "slice", {"Input": scores}, {"Out": last_score}, axes=[2], starts=[class_count - 1], ends=[class_count]
    )
    return index, max_score, last_score


def _replace_fetch_ops(block: Block, names: Sequence[str]) -> None:
    holder = next(op.output_names for op in block.ops if op.type == "fetch")
    block.ops = [op for op in block.ops if op.type != "fetch"]
    block.ops += [Op("fetch", {"X": [name]}, {"Out": holder}, {"col": column}) for column, name in enumerate(names)]
