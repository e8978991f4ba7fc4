import numpy as np

from tests.ops.numerics import LARGE_INTEGERS, make_elementwise_check
from tests.oracle import Api, Raw, against_paddle, bools, f32, i64, lod

DIAGONALS = """(
    [f(x, k) for f in (paddle.tril, paddle.triu, paddle.diagonal, paddle.trace) for k in (0, 1, -1)],
    paddle.diagonal(x, 1, -1, 0), paddle.diag(x[0], 1), paddle.diag(x[0, 0]), paddle.diag(x[0, 0], -2, 7),
    paddle.diag_embed(x), paddle.diag_embed(x, 1, 2, 0), paddle.diagflat(x[0], 1),
)"""

test_creation = against_paddle([
    Api("""(
        paddle.full([2, 3], 1.5), paddle.full([], 2**40 + 1, 'int64'), paddle.full([2], True, 'bool'),
        paddle.zeros([0, 2]), paddle.full([1], 0.1, 'float64'), paddle.full(n, x[0, 0]),
        paddle.ones([n[0], 2], 'int32'), paddle.full_like(x, 3), paddle.ones_like(x, 'int64'),
        paddle.zeros_like(x, 'bool'), paddle.assign(np.array([[1.5, 2]], 'float32')),
        paddle.assign(np.array([2**40, 1])), paddle.assign(np.array([True])), paddle.shape(paddle.empty(n)),
        paddle.shape(paddle.empty_like(x)), paddle.eye(2, 3), paddle.eye(3, dtype='int64'),
    )""", x=f32(2, 3), n=i64(2, low=1, high=4, fixed=True), check=make_elementwise_check(0), id="fills"),
    Api("""(
        paddle.arange(5), paddle.arange(n), paddle.arange(n, -3, -2, 'int32'), paddle.arange(0, 1, 0.3, 'float32'),
        paddle.arange(x, 4, 0.7, 'float32'), paddle.arange(paddle.shape(v)[0]), paddle.linspace(0, 1, 7),
        paddle.linspace(x, 3, n.astype('int32')), paddle.linspace(2, 5, 1), paddle.linspace(-7, 9, 6, 'int64'),
        paddle.linspace(0, 1, 4, 'float64'), paddle.logspace(0, 3, 5, 2), paddle.meshgrid(v, w, v),
    )""", n=np.array(6), x=f32(), v=f32(3), w=f32(2), id="ranges"),
    Api("paddle.range(1, 7, 2), paddle.range(0, 1, 0.3), paddle.arange(3, 1)", only="pir"),
    Api("F.one_hot(x, 10), F.one_hot(x[0, 0], 12)", x=i64(2, 3)),
    Api("F.one_hot(x, 3)", x=np.array([1, -1]), refused="class id -1"),
    Raw("one_hot_v2", {"X": i64(2, 3), "depth_tensor": np.array([11], "int32")}),
    Raw("fill_constant_batch_size_like", {"Input": f32(2, 5)}, shape=[3, -1], input_dim_idx=1, output_dim_idx=1,
        value=2.0, dtype=3),
    Raw("fill_constant_batch_size_like", {"Input": lod(f32(5, 3), [[0, 2, 5]])}, shape=[-1, 4], value=1.0),
    Raw("fill_zeros_like", {"X": f32(2, 3)}),
    Raw("fill_zeros_like2", {"X": f32(2, 3)}, dtype=5),
    Raw("fill_any", {"X": f32(2, 3)}, value=2.0),
    Api("paddle.full([1], -np.inf), paddle.full([1], np.nan)", only="legacy"),
    Api(DIAGONALS, x=f32(2, 3, 4), id="diagonals"),
    Api("paddle.tril(x), paddle.trace(x), paddle.diag(x[0]), paddle.triu(b)", x=LARGE_INTEGERS.reshape(2, 3),
        b=bools(3, 3)),
    Api("paddle.tril_indices(3, 4, 1), paddle.triu_indices(4, 3, -1, 'int32'), paddle.diagonal(x, 5)", x=f32(2, 2)),
])  # fmt: skip


def assert_same_distribution(actual_outputs, expected_outputs):
    """Kolmogorov-Smirnov test. For two samples of 20,000 from one distribution, it fails about once in 10^15 runs."""
    for index, (actual, expected) in enumerate(zip(actual_outputs, expected_outputs, strict=True)):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"output {index}"
        points = np.unique(expected)
        empirical_cdfs = [
            np.searchsorted(np.sort(sample, None), points, "right") / sample.size for sample in (actual, expected)
        ]
        assert np.abs(empirical_cdfs[0] - empirical_cdfs[1]).max() < 0.045, f"output {index}"


PROBABILITIES = np.full((10_000, 2), [0.3, 0.7], "float32")

test_random = against_paddle([
    Api("""(
        paddle.uniform([100, 200], min=2., max=5.), paddle.rand(paddle.shape(x)), paddle.normal(1., 3., [20000]),
        paddle.randn([paddle.shape(x)[0], 2], 'float64'), paddle.randint(-3, 4, [20000]), paddle.randperm(50),
        paddle.bernoulli(x), paddle.poisson(x), (x * 1).exponential_(2.), paddle.multinomial(x, 2, True),
        paddle.multinomial(paddle.concat([x, x]), 1), F.gumbel_softmax(x, 0.5), F.gumbel_softmax(x, hard=True),
    )""", x=PROBABILITIES, check=assert_same_distribution, id="distributions"),
    Api("paddle.standard_gamma(x), paddle.binomial(paddle.full_like(x, 9), x)",
        x=PROBABILITIES, check=assert_same_distribution, only="pir"),
    Raw("truncated_gaussian_random", {}, shape=[20000], mean=1.0, std=3.0, check=assert_same_distribution),
    Api("paddle._C_ops.truncated_gaussian_random([20000], 1., 3., 0, -1., 5., paddle.pir.core.DataType.FLOAT32, "
        "paddle.CPUPlace())", check=assert_same_distribution, only="pir"),
    Raw("dirichlet", {"Alpha": PROBABILITIES + 1}, check=assert_same_distribution),
    Raw("sampling_id", {"X": np.vstack([PROBABILITIES, PROBABILITIES])}, check=assert_same_distribution),
    Raw("uniform_random_batch_size_like", {"Input": PROBABILITIES}, shape=[-1, 2], check=assert_same_distribution),
    Raw("uniform_random_inplace", {"X": PROBABILITIES}, min=1.0, max=2.0, check=assert_same_distribution),
    Raw("gaussian_inplace", {"x": PROBABILITIES}, outputs=["out"], std=2.0, check=assert_same_distribution),
    Api("paddle.multinomial(x, 2)", x=[1.0, 0.0], refused="2 positive weight", only="pir"),
])  # fmt: skip
