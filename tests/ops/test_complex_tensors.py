"""Slicing, concatenation, reduction and matmul of complex tensors, as in audio front ends and Fourier layers."""

from tests.oracle import Api, against_paddle, f32, weight

X = f32(2, 3, 8, fixed=[2])


def make_spectrum_case(expressions, **options):
    return Api(
        f"z = paddle.fft.fft(x); [paddle.as_real(value) for value in ({expressions})]", x=X, id=expressions, **options
    )


test_complex_tensors = against_paddle(
    [
        make_spectrum_case("z[..., :-1], z[:, -1], z[0, 1:], z[..., 1::2], z[:, ::-1], z[:, : paddle.shape(x)[0]]"),
        make_spectrum_case("z.roll(3, 2), z.roll(-2), z.sum(1), z.sum([0, 2], keepdim=True)"),
        make_spectrum_case("paddle.matmul(z, z.conj(), transpose_y=True), paddle.matmul(z, z, transpose_x=True)"),
        make_spectrum_case(
            "paddle.concat([z, z * z], 1), paddle.stack([z, z * z], -1), z.mean(1), z.flip([0, 2])", only="pir"
        ),
        Api(
            "(paddle.signal.stft(x, 16, 4)[..., :-1].abs() ** 2).transpose([0, 2, 1]) @ filters",
            x=f32(2, 64, fixed=[1]),
            filters=weight(f32(9, 4)),
            id="mel spectrogram without its last frame",
        ),
    ]
)
