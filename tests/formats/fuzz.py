"""Reads or loads seeded mutations of small models, in a separate process with a memory limit.

python -m tests.formats.fuzz {read,load} {fluid,pdmodel,pir} FIRST_SEED COUNT
"""

import collections
import copy
import faulthandler
import json
import random
import resource
import sys
import tempfile
from pathlib import Path

import psutil
from google.protobuf.message import Message

import oarlock
from oarlock.formats import find_model_files, read_program
from oarlock.formats import program_file_pb2 as pb
from oarlock.formats.pir.ops import ROWS
from oarlock_client.errors import ModelLoadError, OarlockError
from tests.formats.samples import SAVERS

MEMORY_HEADROOM_BYTES = {"read": 256 << 20, "load": 2 << 30}
CASE_TIMEOUT_SECONDS = 60  # only a hang takes this long, even on a loaded machine
EDGE_CASE_NUMBERS = [0, 1, -1, 2, 3, 5, 7, 13, 64, -2, 2**31 - 1, -(2**31)]
EDGE_CASE_JSON_VALUES = [
    *EDGE_CASE_NUMBERS,
    2**63,
    10**400,
    1e308,
    float("nan"),
    None,
    True,
    "",
    "\ud800",
    [],
    {},
    [[]],
    [-5],
    [2**40] * 3,
]
EDGE_CASE_NAMES = ["", "x", "y", "feed", "fetch", "while", "../w", "/w", "w" * 5000, "@EMPTY@", "sub_block", "X", "Out"]


def mutate_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        offset, source_offset = rng.randrange(len(content) + 1), rng.randrange(len(content) + 1)
        replaced_size, replacement = rng.choice(
            [
                (1, rng.randbytes(1)),
                (1, bytes([rng.randrange(24)])),
                (8, b"\xff" * 7 + b"\x7f"),
                (rng.randrange(32), b""),
                (0, content[source_offset : source_offset + rng.randrange(64)]),
                (len(content), b""),
            ]
        )
        content[offset : offset + replaced_size] = replacement
    return bytes(content)


def walk_json_entries(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from walk_json_entries(child)


def mutate_json(rng, content):
    document = json.loads(content)
    for _ in range(rng.choice([1, 1, 2])):
        entries = list(walk_json_entries(document["program"]))
        if not entries:
            break
        (node, key), action = rng.choice(entries), rng.random()
        if action < 0.15:
            del node[key]
        elif action < 0.4:
            node[key] = copy.deepcopy(rng.choice(EDGE_CASE_JSON_VALUES))
        elif action < 0.55:
            ops = [parent for parent, name in entries if name == "I"] or [{}]
            rng.choice(ops)["#"] = f"1.{rng.choice(sorted(ROWS))}{rng.choice(['', '', '_'])}"
        else:  # a value from elsewhere in the file with the same key, which is usually well formed
            node[key] = copy.deepcopy(rng.choice([parent[name] for parent, name in entries if name == key]))
    return json.dumps(document).encode()


def walk_message_fields(message):
    for field, value in message.ListFields():
        yield message, field.name
        for child in value if field.is_repeated else [value]:
            if isinstance(child, Message):
                yield from walk_message_fields(child)


def mutate_message(rng, content):
    program = pb.ProgramFile.FromString(content)

    def choose_replacement(value):
        if isinstance(value, str):
            return rng.choice(EDGE_CASE_NAMES if rng.random() < 0.6 else sorted({row.type for row in ROWS.values()}))
        return b"odd" if isinstance(value, bytes) else type(value)(rng.choice(EDGE_CASE_NUMBERS))

    for _ in range(rng.choice([1, 1, 2])):
        message, name = rng.choice(list(walk_message_fields(program)))
        value = getattr(message, name)
        if isinstance(value, Message) or rng.random() < 0.1:
            message.ClearField(name)
        elif not message.DESCRIPTOR.fields_by_name[name].is_repeated:
            setattr(message, name, choose_replacement(value))
        elif rng.random() < 0.3:
            del value[rng.randrange(len(value))]
        elif isinstance(value[0], Message) or rng.random() < 0.3:
            value.append(rng.choice(value))
        else:
            value[rng.randrange(len(value))] = choose_replacement(value[0])
    return program.SerializeToString()


def try_read(model_directory):
    try:
        program = read_program(model_directory)
    except ModelLoadError as error:
        assert str(model_directory) in str(error)
        return "rejected"
    assert all(op.label for op in program.walk())
    assert all(program.find_var(name) for name in program.feed_names + program.fetch_names)
    return "accepted"


def try_load(model_directory):
    try:
        model = oarlock.load(model_directory, threads=1)
    except OarlockError:
        return "rejected"
    model.close()
    return "accepted"


def main(stage, file_format, first_seed, seed_count):
    faulthandler.enable()
    run_stage, outcomes = {"read": try_read, "load": try_load}[stage], collections.Counter()
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_directory = SAVERS[file_format](Path(temporary_directory, "model"))
        files = find_model_files(model_directory)
        originals = {path: path.read_bytes() for path in files.paths}
        assert run_stage(model_directory) == "accepted"
        memory_limit = psutil.Process().memory_info().vms + MEMORY_HEADROOM_BYTES[stage]
        resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
        for seed in range(first_seed, first_seed + seed_count):
            print(f"seed {seed}", file=sys.stderr, flush=True)
            faulthandler.dump_traceback_later(CASE_TIMEOUT_SECONDS, exit=True)
            rng = random.Random(seed)
            if stage == "load" or rng.random() < 0.5:
                path, mutate = files.program, mutate_json if file_format == "pir" else mutate_message
            else:
                path, mutate = rng.choice(files.paths), mutate_bytes
            path.write_bytes(mutate(rng, originals[path]))
            outcomes[run_stage(model_directory)] += 1
            path.write_bytes(originals[path])
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
