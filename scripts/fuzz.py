#!/usr/bin/env python
"""Feed seeded mutations of good files to each reader that we wrote. Only a result or an OffloadError may come back."""

from __future__ import annotations

import argparse
import contextlib
import json
import random
import resource
import signal
import tempfile
import traceback
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.bundle import manifest
from vitis_offload.data import labels
from vitis_offload.dpu import timing, tokens, xir, xmodel
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.errors import OffloadError
from vitis_offload.ops.feature_cases import cases, graph_of
from vitis_offload.xmodels.compile_file import compile_xmodel
from vitis_offload.xmodels.write_quantized import quantized_xmodel

FIXTURE = Path(__file__).parents[1] / "tests" / "fixtures" / "format-1"
SECONDS = 30
MEMORY = 3 << 30  # beyond what the process already has
NUMBERS = (0, -1, 1, 2, 3, 7, 255, 4096, 65537, 2**31 - 1)
ODD_VALUES = (*NUMBERS, 10**30, 1.5, float("nan"), "", "x", "../x", None, True, [], [0], [[]], {}, {"a": 1})
Case = Callable[[random.Random], None]


def mutated_bytes(data: bytes, choose: random.Random, in_place: bool = False) -> bytes:
    result = bytearray(data)
    for _ in range(choose.choice((1, 1, 2, 8))):
        at, other = choose.randrange(len(result) + 1), choose.randrange(len(data))
        edits = [
            (1, bytes([(result[at:] or b"\0")[0] ^ 1 << choose.randrange(8)])),
            (1, choose.randbytes(1)),
            (4, choose.randbytes(4)),
        ]
        edits += [] if in_place else [(choose.randrange(20), b""), (0, data[other : other + 20]), (len(data), b"")]
        size, new = choose.choice(edits)
        result[at : at + size] = new
    return bytes(result)


def mutated_json(text: bytes, choose: random.Random) -> bytes:
    parent = data = json.loads(text)
    while True:
        key = choose.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not isinstance(parent[key], (dict, list)) or not parent[key] or choose.random() < 0.2:
            break
        parent = parent[key]
    parent[key] = choose.choice(ODD_VALUES)
    if choose.random() < 0.1:
        del parent[key]
    return json.dumps(data).encode()


def mutated_graph(data: bytes, choose: random.Random) -> bytes:
    """Most changes to the bytes break the protobuf itself. These leave it sound, and so reach further."""
    graph = xir.parse(data)
    op = choose.choice(list(graph.ops.values()))
    attrs = choose.choice(
        [
            found
            for found in (op.attrs, op.tensor.attrs, choose.choice([graph.root, *graph.root.children]).attrs)
            if found
        ]
        or [graph.attrs]
    )
    key, action = choose.choice([*attrs] or ["shape"]), choose.randrange(5)
    if action == 0:
        op.tensor.shape = choose.choice(
            (op.tensor.shape[1:], (*op.tensor.shape[:-1], abs(choose.choice(NUMBERS))), op.tensor.shape[::-1])
        )
    elif action == 1:
        op.args = {
            name: choose.choices(list(graph.ops), k=choose.choice((0, 1, len(ops)))) for name, ops in op.args.items()
        }
    elif action == 2:
        op.type = choose.choice(list(graph.ops.values())).type
    elif isinstance(attrs.get(key), list) and attrs[key] and isinstance(attrs[key][0], int):
        attrs[key][choose.randrange(len(attrs[key]))] = choose.choice(NUMBERS)
    elif key in ("dpu_fingerprint", "workload", "reg_id_to_parameter_value") or action == 3:
        attrs.pop(key, None)
    else:
        attrs[key] = choose.choice((*NUMBERS, "x", [1], 0.5, b"x"))
        attrs.kinds.pop(key, None)
    return xir.serialize(graph)


def exercise(program: Program) -> None:
    for use in (tokens.check_tokens, timing.timeline):
        with contextlib.suppress(OffloadError):
            use(program.instructions, program.target)
    Simulator(program).run({port.name: port.test_pattern() for port in program.inputs})


def readers(folder: Path) -> dict[str, Case]:
    target, compiled = resolve_target("B512"), (FIXTURE / "vitis_ai_0.xmodel").read_bytes()
    (program,) = xmodel.read_programs(xir.parse(compiled))
    layers = graph_of("small", next(case[-1] for case in cases(target) if case[0] == "concat"))
    quantized, description = quantized_xmodel("small", layers), (FIXTURE / "manifest.json").read_bytes()
    images = [folder / name for name in ("a.jpg", "b c.png", "sub/3.JPEG")]

    def an_xmodel(choose: random.Random) -> None:
        graph = xir.parse(choose.choice((mutated_bytes, mutated_graph))(choose.choice((compiled, quantized)), choose))
        compile_xmodel(graph, target, schedule="safe")

    def a_manifest(choose: random.Random) -> None:
        found = manifest.parse(choose.choice((mutated_bytes, mutated_json))(description, choose), "manifest")
        str(found.target)
        for subgraph in found.subgraphs:
            subgraph.program(compiled, found.target)
        found.preprocessing.apply(np.zeros((4, 5, 3), np.uint8), (1, 3, 4, 4))

    def an_arch(choose: random.Random) -> None:
        seeds = (
            b'{"fingerprint":"0x101000056010407", "DPU Frequency (MHz)": 300}',
            b'{"target": "DPUCZDX8G_ISA1_B1600"}',
        )
        (folder / "arch.json").write_bytes(mutated_bytes(choose.choice(seeds), choose))
        str(resolve_target(folder / "arch.json"))

    def a_labels_file(choose: random.Random) -> None:
        text = choose.choice(('file,label\na.jpg,1\n"b c.png",2\n3.JPEG,0\n', "a.jpg 1\r\nb c.png cat\r\n"))
        labels.parse_labels(
            mutated_bytes(text.encode(choose.choice(("utf-8", "utf-16"))), choose), "labels", images, folder, ["cat"]
        )

    return {
        "xmodel": an_xmodel,
        "machine code": lambda choose: exercise(
            replace(program, code=mutated_bytes(program.code, choose, choose.random() < 0.8))
        ),
        "manifest": a_manifest,
        "arch.json": an_arch,
        "labels": a_labels_file,
    }


def _too_slow(*_: Any) -> None:
    raise TimeoutError(f"over {SECONDS} s")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--reader", action="append")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, _too_slow)
    limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for name, case in readers(Path(folder)).items():
            outcomes = {"read": 0, "refused": 0, "failed": 0}
            for seed in range(arguments.count if name in (arguments.reader or [name]) else 0):
                signal.alarm(SECONDS)
                try:
                    case(random.Random(seed))
                    outcomes["read"] += 1
                except OffloadError:
                    outcomes["refused"] += 1
                except Exception:
                    outcomes["failed"] += 1
                    print(f"{name}, seed {seed}:\n{traceback.format_exc(-2)}", flush=True)
            signal.alarm(0)
            print(f"{name}: {json.dumps(outcomes)}", flush=True)
            failures += outcomes["failed"]
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
