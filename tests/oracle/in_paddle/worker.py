"""The worker process: it executes pickled calls from stdin until end of file."""

import ast
import importlib
import linecache
import os
import pickle
import sys
import traceback
import warnings
import zlib


def resolve_callable(kind, text):
    if kind == "name":
        module, function = text.split(":")
        return getattr(importlib.import_module(module), function)
    paddle = importlib.import_module("paddle")
    namespace = {"paddle": paddle, "nn": paddle.nn, "F": paddle.nn.functional, "np": importlib.import_module("numpy")}
    filename = f"<test code {zlib.crc32(text.encode())}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    tree = ast.parse(text)
    if kind == "function":
        exec(compile(tree, filename, "exec"), namespace)
        return namespace[tree.body[0].name]

    def evaluate_source(output_directory=None, **variables):
        namespace.update(variables, output_directory=output_directory)
        last_expression = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, filename, "exec"), namespace)
        return last_expression and eval(compile(ast.Expression(last_expression), filename, "eval"), namespace)

    return evaluate_source


def main():
    response_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Paddle writes to stdout, from Python and from C++
    warnings.simplefilter("ignore")
    while sys.stdin.buffer.peek(1):
        kind, text, args, kwargs = pickle.load(sys.stdin.buffer)
        try:
            response = pickle.dumps((True, resolve_callable(kind, text)(*args, **kwargs)), 4)
        except Exception:
            response = pickle.dumps((False, traceback.format_exc(limit=-6)[-4000:]), 4)
        response_pipe.write(response)
        response_pipe.flush()


if __name__ == "__main__":
    main()
