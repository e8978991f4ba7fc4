"""Seeded inputs for cases.

    f32(2, 3)                    uniform in [-2, 2)        i64(4, low=-5, high=5)   integers, by default in [0, 10)
    f32()                        0-d                       f32(0, 3)                empty
    f32(5, then=np.sort)         post-processed            f32(1, 3, 8, fixed=[1])  dimension 1 is never dynamic
    weight(...)                  a parameter, not a feed   f32(2, 3, fixed=True)    no dimension is
    lod(f32(5, 3), [[0, 2, 5]])  sequences                 np.array([1, 2])         any literal array, also in the above

The seed is derived from the input's name and shape, so two inputs of a case differ and cases are independent.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np


@dataclass(frozen=True)
class CaseInput:
    generate: Callable
    shape: tuple
    fixed: tuple | bool = ()
    lod: tuple = ()
    is_weight: bool = False

    def realise(self, name):
        """The input as a picklable dict, for a Paddle worker."""
        rng = np.random.default_rng([zlib.crc32(name.encode()), *self.shape])
        data = np.array(self.generate(rng), order="C")
        fixed = range(data.ndim) if self.fixed is True else [axis % data.ndim for axis in self.fixed or ()]
        return {"data": data, "lod": list(self.lod), "fixed": list(fixed), "is_weight": self.is_weight}


@dataclass(frozen=True)
class Layer:
    source: str


def _make_random_input(dtype, *shape, low, high, then=np.asarray, fixed=()):
    def generate(rng):
        sample = rng.uniform if np.dtype(dtype).kind == "f" else rng.integers
        return np.asarray(then(np.asarray(sample(low, high, shape), dtype)), dtype)

    return CaseInput(generate, shape, fixed)


f16, f32, f64 = (partial(_make_random_input, dtype, low=-2, high=2) for dtype in ("float16", "float32", "float64"))
i8, u8, i32, i64 = (partial(_make_random_input, dtype, low=0, high=10) for dtype in ("int8", "uint8", "int32", "int64"))
bools = partial(_make_random_input, "bool", low=0, high=2)


def as_input(value):
    """Wrap literal data in a CaseInput. Python floats become float32, as they do in Paddle."""
    if isinstance(value, CaseInput):
        return value
    data = np.asarray(value)
    if data.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
        data = data.astype(np.float32)
    return CaseInput(lambda rng: data, data.shape)


def weight(value):
    return replace(as_input(value), is_weight=True)


def lod(value, offsets):
    """Rows grouped into sequences. Only the row count is dynamic."""
    value = as_input(value)
    levels = tuple([int(offset) for offset in level] for level in offsets)
    return replace(value, lod=levels, fixed=value.fixed or tuple(range(1, len(value.shape))))


def layer(source):
    """A `paddle.nn.Layer` in eval mode. Constant parameters and statistics are randomised to affect the output."""
    return Layer(source)
