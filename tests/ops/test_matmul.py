"""Matrix products, and the layers built from them."""

from tests.oracle import Api, Raw, against_paddle, f32, f64, i64, layer, lod, weight

OPERANDS = {"v": f32(4), "m": f32(4, 4), "b": f32(2, 3, 4), "c": f32(5, 1, 4, 4)}
TOKENS = f32(2, 5, 8, fixed=[2])

test_matmul = against_paddle(
    [
        Api(
            """
            ([paddle.matmul(x, y) for x, y in [(v, v), (v, m), (m, v), (b, v), (v, c), (b, m), (b, c)]],
             paddle.matmul(b, b, True), paddle.matmul(b, c, False, True), paddle.matmul(v, m, True, True),
             paddle.bmm(b, b.transpose([0, 2, 1])), paddle.dot(v, v), paddle.dot(m, m), paddle.mv(m, v),
             paddle.addmm(v, m, m), paddle.addmm(m, m, m, 0.5, 2.0), paddle.linalg.multi_dot([v, m, m]),
             paddle.linalg.multi_dot([m, m, m, v]), F.linear(b, m, v))
            """,
            id="products",
            **OPERANDS,
        ),
        Api(
            """
            ([op('matmul', {'X': x, 'Y': y}) for x, y in [(v, v), (v, m), (m, v), (b, v), (b, m)]],
             op('matmul', {'X': b, 'Y': b}, transpose_X=True, alpha=0.5),
             op('matmul', {'X': b, 'Y': m}, transpose_Y=True),
             op('mul', {'X': b, 'Y': m}, x_num_col_dims=2),
             op('mul', {'X': c, 'Y': c.transpose([1, 2, 3, 0])}, y_num_col_dims=3),
             op('mul', {'X': m, 'Y': b.transpose([2, 0, 1])}))
            """,
            id="matmul and mul",
            only="legacy",
            **OPERANDS,
        ),
        Api("paddle.baddbmm(b, b, c[:2, 0], 0.5, 2.0)", b=f32(2, 3, 4), c=f32(5, 1, 4, 4), only="pir"),
        Api("x @ x, paddle.dot(x, x), y @ y", x=i64(3, 3, low=2**10, high=2**11), y=f64(3, 3)),
        Api("x @ w", x=f32(0, 4), w=weight(f32(4, 3)), only="pir"),
        Api(
            """
            (paddle.einsum('bij,jk->bik', b, m), paddle.einsum('...j,j', b, v), paddle.einsum('ii->i', m),
             paddle.einsum('bij->', b), paddle.einsum('i,j->ij', v, v), paddle.einsum('bij,acjk,k->bai', b, c, v))
            """,
            id="einsum",
            **OPERANDS,
        ),
        Api("F.bilinear(x, y, w, b)", x=f32(3, 4), y=f32(3, 5), w=weight(f32(2, 4, 5)), b=weight(f32(1, 2))),
        Raw("mul", {"X": lod(f32(5, 4), [[0, 2, 5]]), "Y": weight(f32(4, 3))}),
        Raw("fc", {"Input": f32(2, 3, 4), "W": weight(f32(12, 5)), "Bias": weight(f32(1, 5))}, activation_type="relu"),
        Raw("fc", {"Input": f32(2, 3, 4), "W": weight(f32(8, 9))}, in_num_col_dims=2, padding_weights=True),
        Api("attend(x, attn_mask=mask)", attend=layer("nn.MultiHeadAttention(8, 2)"), x=TOKENS, mask=f32(2, 1, 5, 5)),
        Api(
            """
            (F.scaled_dot_product_attention(q, k, k, training=False),
             F.scaled_dot_product_attention(q, k, k, is_causal=True, training=False))
            """,
            id="scaled_dot_product_attention",
            q=f32(2, 5, 2, 4),
            k=f32(2, 5, 2, 4),
            only="pir",
        ),
    ]
)
