"""Define a custom op: `gap`, the global average pooling of Paddle's custom-op demo.

python examples/custom_op.py MODEL_DIRECTORY
PYTHONPATH=examples oarlock serve MODEL_DIRECTORY --plugin custom_op
"""

import sys

import numpy as np

import oarlock


@oarlock.lowers("gap", ignores=["test_attr1", "test_attr2"])
def gap(g: oarlock.Builder, x: oarlock.Value) -> oarlock.Value:
    """`x` is the op's input slot X, and the result is its output slot Out. The demo's two attributes are unused."""
    if x.rank != 4:
        raise oarlock.Unsupported(f"X must have rank 4 [batch, channels, height, width], got rank {x.rank}")
    return g.ReduceMean(x, [2, 3], keepdims=1)


if __name__ == "__main__":
    with oarlock.load(sys.argv[1]) as model:
        feeds = {spec.name: np.ones([max(size, 1) for size in spec.shape], spec.dtype) for spec in model.inputs}
        print(model.run(feeds))
