import numpy as np

from tests.ops.numerics import format_calls
from tests.oracle import Api, Raw, against_paddle, f32, f64

SQUARE = """
    L = paddle.linalg
    (
        L.inv(x), L.det(x), L.det(x[0]), L.slogdet(x), L.solve(x, y), L.solve(x[0], y[0, :, 0]), L.matrix_power(x, -2),
        L.matrix_power(x, 0), L.triangular_solve(x, y), L.triangular_solve(x, y, False, True, True), L.cholesky(s),
        L.cholesky(s, True), L.cholesky_solve(y, L.cholesky(s)), L.cholesky_solve(y, L.cholesky(s, True), True),
        L.eigvalsh(x, 'U'), L.eigh(s)[0], L.eigh(s)[1].abs(), L.eigvals(s).real().sum(-1), L.eig(s)[0].abs().max(-1),
    )"""
RECTANGULAR = """
    L = paddle.linalg
    (
        [factor.abs() for factor in L.svd(x)], L.qr(x), L.qr(x, 'complete'), L.qr(x, 'r'), L.pinv(x), L.matrix_rank(x),
        L.matrix_rank(x, 2.), L.lu(x, get_infos=True), L.lu_unpack(*L.lu(x)), L.lstsq(x, y, driver='gelsd'),
    )"""
TRANSFORMS = """
    z = paddle.complex(x, y)
    T = paddle.fft
    spectra = [f(v, norm=n) for f in (T.fft, T.ifft2) for v in (x, z) for n in ('backward', 'ortho')]
    spectra += [T.rfft(x), T.rfftn(x, norm='forward'), T.ihfft(x)]
    [paddle.as_real(value) for value in spectra], T.irfft(z), T.hfft(z), T.irfft2(z, norm='ortho')"""
COMPLEX = f"""
    x, w = paddle.complex(a, b), paddle.as_complex(paddle.stack([b, a], -1))
    results = [
        {format_calls("paddle", "conj exp sin cos")}, x + w, x - w, x * w, x / w, x.scale(2., 1.), x.transpose([1, 0]),
        x.reshape([-1]), x.unsqueeze(0).squeeze(0),
    ]
    [paddle.as_real(value) for value in results], x.real(), x.imag(), x.abs(), x.angle(), paddle.shape(x)"""


def make_positive_definite(x):
    return x @ x.swapaxes(-1, -2) + np.eye(x.shape[-1])


test_linear_algebra = against_paddle([
    Api(SQUARE, x=f32(2, 3, 3, fixed=[1, 2]), y=f32(2, 3, 2, fixed=[1]),
        s=f32(2, 3, 3, then=make_positive_definite, fixed=[1, 2]), id="square"),
    Api(RECTANGULAR, x=f64(2, 5, 3, fixed=True), y=f64(2, 5, 2, fixed=True), id="rectangular"),
    Api("L = paddle.linalg; L.svdvals(x), L.matrix_rank(x, atol=0.5, rtol=0.4), L.lu_solve(x, *L.lu(x), 'T'), "
        "tuple(paddle.compat.slogdet(x))", x=f32(3, 3, fixed=True), only="pir"),
    Api("paddle.cross(x, x * x), paddle.cross(x, x * x, -1), paddle.kron(x, y), paddle.kron(y, y)",
        x=f32(2, 3, 3, fixed=[1, 2]), y=f32(2, 4)),
    Api("paddle.linalg.inv(x)", x=np.zeros((2, 2), "float32"), refused="Singular", only="pir"),
])  # fmt: skip

test_signals = against_paddle([
    Api(TRANSFORMS, x=f32(2, 3, 6, fixed=[1, 2]), y=f32(2, 3, 6, fixed=[1, 2]), id="Fourier transforms"),
    Api(COMPLEX, a=f32(2, 3), b=f32(2, 3), id="complex numbers"),
    Api("z = paddle.fft.fft(x); paddle.assign(z), z.tanh(), z.log(), z.sqrt(), z.square(), paddle.fft.irfft(x)",
        x=f32(2, 5, fixed=[1]), only="pir"),
    Raw("stft", {"X": f32(2, 20), "Window": f32(8, fixed=True)}, n_fft=8, hop_length=3, normalized=True, onesided=True),
    Api("paddle.as_real(paddle.complex(x, x).cumsum(0))", x=f32(3), refused="complex numbers", only="pir"),
    Api("""
        S = paddle.signal
        (
            S.stft(x, 8, 3).abs(), S.stft(x[0], 8, normalized=True, onesided=False, center=False).imag(),
            S.frame(x, 5, 3), S.frame(x.T, 5, 3, 0), S.overlap_add(y, 2), S.overlap_add(y, 3, 0),
        )""", x=f32(2, 20), y=f32(3, 5, 4), id="frames"),
])  # fmt: skip
