"""Changes a value's layout, then its dtype, then its place, each only if it differs from what is expected.

Layout and dtype are changed when feeds are validated. The compiler plans changes of place, as transfer steps.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from oarlock.engines import Engine
from oarlock.program import Array, DeviceTensor, LoDTensor, Op, Program, SelectedRows, Tensor
from oarlock_client.errors import InvalidArgumentError

_LAYOUTS = {4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}  # by rank: channels first, and channels last
_CHANNEL_AWARE_OPS = ("conv", "pool", "_norm", "interp")  # in the type of an op that knows where its channels are
_AXIS_MIXING_OPS = ("reshape", "flatten", "squeeze", "matmul")


@dataclass(frozen=True)
class DataTransform:
    """What a step expects of one value. `layout` is None for a rank that has no layouts."""

    dtype: np.dtype[Any]
    layout: str | None = None

    def __call__(
        self,
        value: Tensor | SelectedRows,
        layout: str | None = None,
        convert: bool = False,
        count_transform: Callable[[str], None] = lambda kind: None,
    ) -> Any:
        """`layout` is the one that `value` has. A dtype that may not be converted is left as it is."""
        original = array = value if isinstance(value, np.ndarray) else value.data
        if layout is not None and (array := self._change_layout(array, layout)) is not original:
            count_transform("layout")
        if array.dtype != self.dtype and (convert or _is_implicitly_convertible(array.dtype, self.dtype)):
            array = _convert_dtype(array, self.dtype)
            count_transform("dtype")
        if array is original:
            return value
        if isinstance(value, SelectedRows):
            return replace(value, data=array)
        return LoDTensor(array, value.lod) if isinstance(value, LoDTensor) else array

    def _change_layout(self, array: Array, layout: str) -> Array:
        layout = str(layout).upper()
        if self.layout is None or layout not in _LAYOUTS.get(array.ndim, ()) or len(layout) != len(self.layout):
            raise InvalidArgumentError(
                f"the layout {layout[:20]!r} does not apply to an array of rank {array.ndim} here; "
                "an input of rank 4 may be NCHW or NHWC, and one of rank 5 NCDHW or NDHWC"
            )
        if layout == self.layout:
            return array
        return np.ascontiguousarray(array.transpose([layout.index(axis) for axis in self.layout]))


def transfer_value(value: Any, engine: Engine) -> Any:
    """Copy a tensor from the host to the engine's device, or back. Its LoD stays on the host."""
    if type(value) is DeviceTensor:
        array = engine.copy_to_host(value)
        return LoDTensor.unchecked(array, value.lod) if value.lod else array
    if type(value) is LoDTensor:
        return engine.copy_to_device(value.data).with_lod(value.lod)
    return engine.copy_to_device(value)


def _is_implicitly_convertible(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """float64 is what NumPy makes unless told otherwise, and the byte order is no part of a type."""
    native = source if source.isnative else source.newbyteorder("=")
    return native == target or (native == np.float64 and target == np.float32)


def _convert_dtype(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype.kind not in "biuf" and array.dtype != ml_dtypes.bfloat16 and not np.can_cast(array.dtype, dtype):
        raise InvalidArgumentError(f"{array.dtype} cannot be converted to {dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if _is_implicitly_convertible(array.dtype, dtype) or dtype.kind == "c":
            return converted
        round_trip = converted.astype(array.dtype)
        is_changed = (round_trip != array) & ~(np.isnan(round_trip) & np.isnan(array))
        # A round trip alone would pass uint8 200 as int8 -56, and -inf as the smallest integer.
        is_changed |= ((converted < 0) != (array < 0)) | (np.isfinite(converted) != np.isfinite(array))
    if is_changed.any():
        raise InvalidArgumentError(
            f"converting {array.dtype} to {dtype} would change the value {array[is_changed].flat[0]}"
        )
    return converted


def infer_layouts(program: Program, ranks: dict[str, int]) -> dict[str, str]:
    """The layout of each variable of rank 4 or 5: channels first, unless the nearest op has them last."""
    spatial = {name: rank for name, rank in ranks.items() if rank in _LAYOUTS}
    readers: defaultdict[str, list[Op]] = defaultdict(list)
    for op in program.walk() if spatial else ():
        for name in op.input_names:
            readers[name].append(op)
    return {name: _LAYOUTS[rank][_find_channel_axis(readers, name, rank) == rank - 1] for name, rank in spatial.items()}


def _find_channel_axis(readers: dict[str, list[Op]], start: str, rank: int) -> int:
    """Follows the value through scaling, transposes and the like to the nearest op with a data format."""
    queue: list[tuple[str, Sequence[int]]] = [(start, range(rank))]
    seen = {start}
    for name, axes in queue:
        for op in readers[name]:
            if op.type != "layer_norm" and any(word in op.type for word in _CHANNEL_AWARE_OPS):
                formats = (op.attrs.get("data_format"), op.attrs.get("data_layout"))
                return axes[-1 if "NHWC" in formats or "NDHWC" in formats else 1]
            order = op.attrs.get("axis", ()) if op.type.startswith("transpose") else range(rank)
            if len(order) == rank and not any(word in op.type for word in _AXIS_MIXING_OPS):
                unseen = [output for output in op.output_names[:1] if output not in seen]
                seen.update(unseen)
                queue += [(output, [axes[axis] for axis in order]) for output in unseen]
    return 1
