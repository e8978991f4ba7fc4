"""Pads the sequences of a LoD to a dense [steps, sequences] layout inside a graph, for ONNX's dense nodes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from oarlock.ops import Builder, Value
from oarlock.ops.lowering.builder import RangeCheck, make_range_error_formatter
from oarlock.ops.lowering.subgraphs import add_if, add_loop

_PADDING_ALLOWANCE_CELLS = 512  # this much padding costs less than avoiding it


@dataclass(frozen=True)
class SequenceBounds:
    """The row range of each sequence of a tensor."""

    g: Builder
    starts: Value
    ends: Value
    lengths: Value
    sequence_count: Value
    row_count: Value

    @classmethod
    def from_tensor(cls, g: Builder, x: Value) -> "SequenceBounds":
        offsets = g.offsets(x)
        starts, ends, row_count = g.slice(offsets, 0, 0, -1), g.slice(offsets, 0, 1), g.Gather(offsets, [-1])
        subject = f"{g.op.label}: for the LoD of {x.lod and x.lod.variable!r}, the row count"
        extremes = g.Concat(g.dim(x, 0), g.dim(x, 0), row_count, row_count + 1, axis=0)
        g.checks.append(RangeCheck(extremes, make_range_error_formatter(subject)))
        return cls(g, starts, ends, ends - starts, g.dim(starts, 0), row_count)

    def compute_sequence_indexes(self) -> Value:
        """For each row, the index of its sequence."""
        g = self.g
        end_markers, ones = g.full(self.row_count + 1, 0, np.int64), g.full(self.sequence_count, 1, np.int64)
        return g.slice(g.CumSum(g.ScatterElements(end_markers, self.ends, ones, reduction="add"), 0), 0, 0, -1)

    def make_padded_layout(self, max_cells_per_row: int) -> tuple[Value, "PaddedLayout"]:
        """Whether all sequences are non-empty and can be padded within `max_cells_per_row`, and the padded layout.

        If they cannot, the layout has zero steps.
        """
        g, max_length = self.g, self.g.ReduceMax(self.lengths)
        has_no_empty_sequence = g.ReduceMin(g.Concat(self.lengths, self.row_count, axis=0)) > 0
        can_pad = has_no_empty_sequence & (
            max_length * self.sequence_count < self.row_count * max_cells_per_row + _PADDING_ALLOWANCE_CELLS
        )
        return can_pad, PaddedLayout.from_bounds(g, self.starts, self.lengths, g.Where(can_pad, max_length, 0))

    def make_subset_layout(self, sequence_indexes: Value) -> "PaddedLayout":
        lengths = self.g.Gather(self.lengths, sequence_indexes)
        layout = PaddedLayout.from_bounds(
            self.g, self.g.Gather(self.starts, sequence_indexes), lengths, self.g.ReduceMax(lengths)
        )
        return replace(layout, sequence_indexes=sequence_indexes)


@dataclass(frozen=True)
class PaddedLayout:
    """A layout of [steps, sequences] cells. All fields are computed eagerly, so that ops on one LoD share them."""

    g: Builder
    starts: Value
    lengths: Value
    max_length: Value
    rows: Value  # the source row of each cell; padding cells repeat the sequence's last row
    is_valid: Value  # false for padding cells
    cells: Value  # the (step, sequence) of each row
    sequence_indexes: Value | None = None  # the sequences in this layout; None means all

    @classmethod
    def from_bounds(cls, g: Builder, starts: Value, lengths: Value, max_length: Value) -> "PaddedLayout":
        steps = g.unsqueeze(g.arange(max_length), 1)
        is_valid = steps < lengths
        cells = g.Gather(g.transpose(g.NonZero(g.transpose(is_valid, [1, 0])), [1, 0]), [1, 0], axis=1)
        return cls(g, starts, lengths, max_length, starts + g.Min(steps, lengths - 1), is_valid, cells)

    def select_sequences(self, per_sequence: Value) -> Value:
        """The entries of `per_sequence` for the sequences in this layout."""
        return per_sequence if self.sequence_indexes is None else self.g.Gather(per_sequence, self.sequence_indexes)

    def remove_padding(self, padded: Value) -> Value:
        """The non-padding rows of `padded`, in sequence order."""
        return self.g.GatherND(padded, self.cells)


def check_one_row_per_sequence(g: Builder, x: Value, tensors: Iterable[Value | None]) -> None:
    for tensor in filter(None, tensors):
        offset_count = g.dim(g.offsets(x), 0)
        g.check_range(
            g.dim(tensor, 0), offset_count - 1, offset_count, "an input must have one row per sequence: row count"
        )


def map_padded(g: Builder, x: Value, width: int, function: Callable[[PaddedLayout], Value]) -> Value:
    """One row of `width` per row of `x`, from a `function` that returns them in the padded layout.

    If padding would be excessive, `function` is called once per bucket of lengths within a factor of two.
    """
    sequences = SequenceBounds.from_tensor(g, x)
    can_pad, full_layout = sequences.make_padded_layout(max_cells_per_row=1)

    def map_length_buckets() -> list[Value]:
        nonempty_indexes = g.flatten(g.NonZero(sequences.lengths))
        max_length = g.cast(g.ReduceMax(sequences.lengths), np.float32)
        length_ratios = max_length / g.cast(g.Gather(sequences.lengths, nonempty_indexes), np.float32)
        buckets = g.Floor(g.Log(length_ratios) * (1 / math.log(2)))
        unique_buckets = g.Unique(buckets)

        def map_bucket(iteration: Value, result: Value) -> list[Value]:
            layout = sequences.make_subset_layout(
                g.Compress(nonempty_indexes, g.Equal(buckets, g.Gather(unique_buckets, iteration)), axis=0)
            )
            rows = g.unsqueeze(layout.remove_padding(layout.rows), 1)
            return [g.ScatterND(result, rows, layout.remove_padding(function(layout)))]

        return add_loop(g, g.dim(unique_buckets, 0), [g.full([g.dim(x, 0), width], 0, x.dtype)], map_bucket)

    (result,) = add_if(g, can_pad, lambda: [full_layout.remove_padding(function(full_layout))], map_length_buckets)
    return replace(result, type=result.type.with_shape((x.shape[0], width)))
