"""Matrix products, decompositions and Fourier transforms."""

from oarlock.formats.pir.row import Row, VariableTable, make_same_name_rows
from oarlock.program import Op, code_of


def _split_matmul_bias(op: Op, variables: VariableTable) -> list[Op]:
    """Rewrite to matmul + add, the form in which every other Paddle version saves a Linear layer."""
    bias = op.inputs.pop("Bias", None)
    if bias is None:
        return [op]
    outputs = op.outputs["Out"]
    product = variables.add_temporary(variables.get_declaration(outputs[0]))
    op.outputs["Out"] = [product]
    return [op, Op("elementwise_add", {"X": [product], "Y": bias}, {"Out": outputs}, {"axis": -1})]


ROWS = {
    **make_same_name_rows("cholesky eigvals fft_c2c fft_c2r fft_r2c frame matrix_power multi_dot overlap_add"),
    **make_same_name_rows("bmm cholesky_solve dist dot kron solve triangular_solve", "X Y"),
    **make_same_name_rows("eig eigh", "X", "Eigenvalues Eigenvectors"),
    "addmm": Row("addmm", "Input X Y", attrs="alpha>Alpha beta>Beta"),
    "baddbmm": Row("baddbmm", "Input X Y"),
    "batch_fc": Row("batch_fc", "Input W Bias"),
    "bilinear": Row("bilinear_tensor_product", "X Y Weight Bias"),
    "cross": Row("cross", "X Y", attrs="axis>dim"),
    "det": Row("determinant", "Input"),
    "eigvalsh": Row("eigvalsh", "X", "Eigenvalues Eigenvectors", "uplo>UPLO"),
    "einsum": Row("einsum", "Operands", "Out _ _"),
    "fc": Row("fc", "Input W Bias"),
    "inverse": Row("inverse", "Input", "Output"),
    "legacy_matmul": Row("matmul", "X Y", attrs="transpose_x>transpose_X transpose_y>transpose_Y"),
    "linear_v2": Row(
        "matmul_v2", "X Y Bias", attrs="transpose_weight>trans_y", add={"trans_x": False}, then=_split_matmul_bias
    ),
    "lstsq": Row("lstsq", "X Y @rcond", "Solution Residuals Rank SingularValues"),
    "lu": Row("lu", "X", "Out Pivots Infos", "pivot>pivots"),
    "lu_solve": Row("lu_solve", "B Lu Pivots"),
    "lu_unpack": Row("lu_unpack", "X Pivots", "Pmat L U"),
    "matmul": Row("matmul_v2", "X Y", attrs="transpose_x>trans_x transpose_y>trans_y"),
    "matmul_with_flatten": Row("mul", "X Y"),
    "matrix_rank": Row("matrix_rank", add={"dtype": code_of("int64")}),
    "matrix_rank_atol_rtol": Row("matrix_rank_atol_rtol", "X Atol Rtol"),
    "matrix_rank_tol": Row("matrix_rank", "X TolTensor", add={"dtype": code_of("int64")}),
    "mv": Row("mv", "X Vec"),
    "qr": Row("qr", "X", "Q R"),
    "slogdet": Row("slogdeterminant", "Input"),
    "slogdet_v2": Row("slogdet_v2", "X", "Sign Logdet"),
    "stft": Row("stft", "X Window"),
    "svd": Row("svd", "X", "U S VH"),
    "svdvals": Row("svdvals", "X", "S"),
    "trace": Row("trace", "Input"),
}
