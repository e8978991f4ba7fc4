"""Validates a request's feeds against a signature."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.compiler.tensor_spec import TensorSpec, make_feed_name_error
from oarlock.program import LoDTensor, Program, SelectedRows, Tensor, TensorArray, VarKind
from oarlock.program.values import as_stored_value
from oarlock.runtime.data_transform import DataTransform, infer_layouts
from oarlock_client.errors import InvalidArgumentError


class FeedValidator:
    """Also changes the layout and dtype of the feeds for which that is allowed."""

    def __init__(self, specs: Sequence[TensorSpec], program: Program, count_transform: Callable[[str], None]) -> None:
        self.specs = tuple(specs)
        self.names = frozenset(spec.name for spec in specs)
        self._count_transform = count_transform
        layouts = infer_layouts(program, {spec.name: len(spec.shape) for spec in specs})
        self._transforms = {spec.name: DataTransform(spec.dtype, layouts.get(spec.name)) for spec in specs}
        self._expected = [
            (spec, spec.name, spec.dtype, len(spec.shape), [pair for pair in enumerate(spec.shape) if pair[1] >= 0])
            for spec in specs
        ]

    def validate_feeds(
        self, feeds: Mapping[str, Any], convert: bool = False, layouts: Mapping[str, str] | None = None
    ) -> dict[str, Tensor]:
        if feeds.keys() != self.names:
            raise make_feed_name_error(self.specs, feeds)
        if layouts and (unfed := [name for name in layouts if name not in feeds]):
            raise InvalidArgumentError(f"a layout is given for {unfed[0]!r:.80}, which is not fed")
        validated = {}
        for spec, name, dtype, rank, fixed_dims in self._expected:
            array = value = feeds[name]
            if type(value) is LoDTensor and spec.lod_level:
                array = value.data
            if type(array) is not np.ndarray or array.dtype != dtype or layouts:
                value = self._transform_feed(spec, value, convert, layouts.get(name) if layouts else None)
                array = value if type(value) is np.ndarray else value.data
            level_count = len(value.lod) if type(value) is LoDTensor else 0
            shape = array.shape
            is_valid = (
                array.dtype == dtype and len(shape) == rank and (level_count == spec.lod_level or not spec.lod_level)
            )
            for axis, size in fixed_dims:
                is_valid = is_valid and shape[axis] == size
            if not is_valid:
                actual = TensorSpec(name, array.dtype, shape, level_count)
                hint = "" if array.dtype == dtype else "; another dtype is converted only on request"
                raise InvalidArgumentError(f"feed {name!r} must be {spec}, but is {actual}{hint}")
            validated[name] = value
        return validated

    def _transform_feed(self, spec: TensorSpec, value: Any, convert: bool, layout: str | None) -> Any:
        name = spec.name
        tensor = as_stored_value(name, value)
        if isinstance(tensor, TensorArray):
            raise InvalidArgumentError(f"feed {name!r} is a tensor array, which can only be put in a scope")
        if isinstance(tensor, SelectedRows) != (spec.kind is VarKind.SELECTED_ROWS):
            raise InvalidArgumentError(f"feed {name!r} must be a {spec.kind.value}, not {type(value).__name__}")
        try:
            return self._transforms[name](tensor, layout, convert, self._count_transform)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"feed {name!r}: {error}") from None
