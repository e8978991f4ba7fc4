"""Loops, branches and tensor arrays, as Paddle exports them."""

import numpy as np

from tests.oracle import Api, against_paddle, f32, lod, weight

NESTED_LOOPS = """
    i = paddle.zeros([], "int64")
    while i < n:
        j = paddle.zeros([], "int64")
        while j < i:
            if (i + j) % 2 == 0:
                x = paddle.tanh(x @ w) + y @ w
            else:
                x = x * 0.5 - 1
            j = j + 1
        i = i + 1
    return x, i
"""
BRANCHES = """
    if x.sum() > 0:
        y, k = x[:1] * 2, paddle.full([], 1, "int32")
    elif x.sum() > -100:
        y, k = paddle.concat([x, x]), paddle.full([], 2, "int32")
    else:
        y, k = x, paddle.full([], 3, "int32")
    return y, k
"""
# Paddle no longer has Python wrappers for these ops, so the output variables are declared explicitly.
APPEND_OP_HELPER = """
    block, Type = paddle.static.default_main_program().global_block(), paddle.base.core.VarDesc.VarType
    def make(op_type, inputs, kind=Type.LOD_TENSOR, dtype="float32", **attrs):
        out = block.create_var(name=paddle.utils.unique_name.generate(op_type), type=kind, dtype=dtype)
        block.append_op(type=op_type, inputs=inputs, outputs={"Out": out}, attrs=attrs)
        return out
"""


def make_nested_loop_case(iteration_count):
    inputs = {
        "x": f32(2, 4, fixed=[1]),
        "y": f32(2, 4, fixed=[1]),
        "w": weight(f32(4, 4)),
        "n": np.array(iteration_count),
    }
    return Api(NESTED_LOOPS, **inputs, id=f"nested loops of {iteration_count} iterations")


def make_static_rnn_case(reverse):
    source = f"""
        program = paddle.static.default_main_program()
        outer, step = program.current_block(), program._create_block()
        row = step.create_var(name=x.name, dtype="float32", shape=x.shape[1:])
        earlier = step.create_var(name="earlier", dtype="float32", shape=h.shape)
        state = paddle.tanh(row + earlier @ w)
        twice = state * 2
        program._rollback()
        outputs = [outer.create_var(name=var.name, dtype="float32") for var in (state, twice)]
        scopes = outer.create_var(type=paddle.base.core.VarDesc.VarType.STEP_SCOPES)
        attrs = dict(ex_states=["earlier"], states=[state.name], sub_block=step, has_states=True, reverse={reverse})
        inputs = dict(inputs=[x], initial_states=[h], parameters=[w])
        slots = dict(outputs=outputs, step_scopes=[scopes])
        outer.append_op(type="recurrent", inputs=inputs, outputs=slots, attrs=attrs)
        return outputs
    """
    inputs = {"x": f32(5, 2, 3, fixed=[2]), "h": f32(2, 3, fixed=[1]), "w": weight(f32(3, 3))}
    return Api(source, **inputs, only="legacy", id=f"recurrent {reverse=}")


def make_rank_table_case(level):
    source = f"""
    table = make("lod_rank_table", dict(X=x), Type.LOD_RANK_TABLE, None, level={level})
    steps = make("lod_tensor_to_array", dict(X=x, RankTable=table), Type.LOD_TENSOR_ARRAY)
    one = paddle.full([1], 1, "int64")
    ranked = make("reorder_lod_tensor_by_rank", dict(X=state, RankTable=table))
    return [
        make("max_sequence_len", dict(RankTable=table), dtype="int64"),
        make("read_from_array", dict(X=steps, I=one)),
        make("array_to_lod_tensor", dict(X=steps, RankTable=table)),
        ranked,
        make("shrink_rnn_memory", dict(X=ranked, RankTable=table, I=one)),
    ]
    """
    x = lod(f32(9, 2), [[0, 1, 4], [0, 2, 3, 7, 9]])
    state = f32(4, 3) if level else lod(f32(5, 3), [[0, 2, 5]])
    return Api(APPEND_OP_HELPER + source, x=x, state=state, only="legacy", id=f"rank table of level {level}")


test_control_flow = against_paddle(
    [
        make_nested_loop_case(4),
        make_nested_loop_case(0),
        Api(BRANCHES, x=f32(2, 3, low=1), id="first branch"),
        Api(BRANCHES, x=f32(2, 3, high=-1), id="second branch"),
        Api(
            """
            for i in range(n):
                if i == 1:
                    continue
                x = paddle.concat([x, x[-1:] * 2])
                if x.max() > 9:
                    break
            return x
            """,
            x=f32(2, 3, low=1),
            n=np.array(50),
            id="break and continue, with a value that grows",
        ),
        Api(
            """
            def step(i, x, rows):
                paddle.tensor.array_write(x, i, rows)
                return i + 1, paddle.tensor.array_read(rows, i // 2) + x, rows
            start = [paddle.zeros([1], "int64"), x, paddle.tensor.create_array("float32")]
            _, x, rows = paddle.static.nn.while_loop(lambda i, x, rows: i < n, step, start)
            return x, paddle.concat(rows, 1), paddle.tensor.array_length(rows)
            """,
            x=f32(2, 3, fixed=True),
            n=np.array([5]),
            id="an array that a loop writes and reads",
        ),
        Api(
            """
            rows = []
            for i in range(n):
                x = x + 1
                rows.append(x)
            return paddle.stack(rows, 1), paddle.concat(rows, -1), rows[1]
            """,
            x=f32(2, 3),
            n=np.array(4),
            only="pir",  # Paddle 2.6.2 hangs on this case
            id="a list that a loop fills",
        ),
        Api(
            """
            rows = []
            for i in range(n):
                x = x + 1
                rows.append(x)
            return rows.pop(), rows.pop(0), paddle.stack(rows)
            """,
            x=f32(2, 3),
            n=np.array(4),
            only="pir",
            id="popping from a list",
        ),
        Api(
            """
            from paddle.tensor import array_length, array_read, array_write
            from paddle.tensor.manipulation import tensor_array_to_tensor
            at = [paddle.full([1], index, "int64") for index in range(3)]
            array = array_write(x, at[0])
            early = array_length(array)
            for index, value in ((1, y), (2, x * 2), (0, x * 3)):
                array_write(value, at[index], array)
            joined = [tensor_array_to_tensor(items, 1)[0] for items in (array, array[1:3])]
            return early, array_length(array), array_read(array, at[0]), joined
            """,
            x=f32(2, 3),
            y=f32(2, 3),
            jit=False,
            id="array ops",
        ),
        Api(
            "paddle.tensor.array_read(paddle.tensor.array_write(x, i * 0), i)",
            x=f32(2),
            i=np.array([1]),
            refused=r"index 1 is outside the range \[0, 1\)",
        ),
        Api(
            """
            if x.sum() > 0:
                assert x.min() > 0
                x = x + 1
            return x
            """,
            x=np.array([3, -1], "float32"),
            refused="assertion",
            only="pir",  # Paddle 2.6.2 does not save assertions
        ),
        Api("paddle.is_empty(x), paddle.is_empty(y)", x=f32(2, 0), y=f32(2, 3)),
        make_static_rnn_case(False),
        make_static_rnn_case(True),
        make_rank_table_case(0),
        make_rank_table_case(1),
        Api(
            """
            yes, no = op("split_lod_tensor", dict(X=x, Mask=mask), ["OutTrue", "OutFalse"], level=0)
            return yes, no, op("merge_lod_tensor", dict(X=x, Mask=mask, InTrue=yes * 2, InFalse=no), level=0)
            """,
            x=lod(f32(7, 2), [[0, 2, 3, 7]]),
            mask=np.array([[True], [False], [True]]),
            only="legacy",
            id="split and merge by a mask",
        ),
        Api(
            """
            outputs = op("select_output", dict(X=x, Mask=mask), dict(Out=3))
            return op("select_input", dict(X=outputs, Mask=mask))
            """,
            x=f32(2, 3),
            mask=np.array([2], "int32"),
            only="legacy",
            id="select_output and select_input",
        ),
    ]
)
