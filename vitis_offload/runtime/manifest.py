"""manifest.json: what a bundle holds. Reading checks every field, since the file may have come from anywhere."""

from __future__ import annotations

import dataclasses
import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

from vitis_offload.choices import TASKS
from vitis_offload.dpu.program import Port, Program
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError, malformed
from vitis_offload.runtime.preprocess import Preprocessing

FORMAT = 1
NAME = "manifest.json"
LARGEST_BYTES = 16 << 20
_DTYPES = ("float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64", "bool")
_LARGEST_TENSOR = 1 << 31


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    limit: float = 0.0  # of an input: the largest magnitude seen in calibration


@dataclass
class SubgraphSpec:
    """`code` and `constants` are (offset, size) in the xmodel file, so that a board needs no
    protobuf to simulate it.
    """

    name: str
    file: str
    inputs: list[Port]
    outputs: list[Port]
    regions: dict[int, int]
    code: tuple[int, int]
    constants: dict[int, tuple[int, int]]
    yardstick_cycles: int
    description: str = ""

    @staticmethod
    def of(name: str, program: Program, xmodel: bytes, cycles: int) -> SubgraphSpec:
        def span(data: bytes) -> tuple[int, int]:
            return xmodel.index(data), len(data)

        constants = {region: span(data) for region, data in program.constants.items()}
        ports, code = (program.inputs, program.outputs), span(program.code)
        return SubgraphSpec(name, f"{name}.xmodel", *ports, program.region_sizes, code, constants, cycles)

    def program(self, xmodel: bytes, target: Target) -> Program:
        constants = {region: xmodel[start : start + size] for region, (start, size) in self.constants.items()}
        code = xmodel[self.code[0] : sum(self.code)]
        return Program(self.name, target, code, self.regions, constants, self.inputs, self.outputs)


@dataclass
class Manifest:
    """`structure` is how the outputs nest: an output's index, null, {"tuple" or "list": [...]} or
    {"dict": [[key, ...]]}.
    """

    model: str
    target: Target
    subgraphs: list[SubgraphSpec]
    kind: str = "model"  # or "selftest"
    inputs: list[TensorSpec] = field(default_factory=list)
    outputs: list[TensorSpec] = field(default_factory=list)
    structure: Any = None
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    task: str = ""  # one of TASKS; empty in a bundle that leaves it to be guessed
    levels: tuple[float, ...] | None = None  # an image's black and white, unless it is normalised as the input is
    classes: list[str] = field(default_factory=list)
    timing_only: list[str] = field(default_factory=list)  # the reasons why its outputs mean nothing
    awaiting_compiler: list[str] = field(default_factory=list)  # subgraphs that AMD's compiler has yet to compile
    needs_avx2: bool = False  # the x86 libraries
    command: list[str] = field(default_factory=list)  # that builds it again, without --target
    version: str = ""
    files: dict[str, str] = field(default_factory=dict)  # path: SHA-256

    def to_json(self) -> str:
        data = dataclasses.asdict(self)
        data["target"]["fingerprint"] = hex(self.target.fingerprint)
        return json.dumps({"format": FORMAT, **data}, indent=1)


def timing_only_notice(reasons: list[str]) -> str:
    """What every command says of a trial build; empty for any other."""
    return f"This bundle is for timing only, and its outputs mean nothing: {'; '.join(reasons)}." if reasons else ""


def nested(structure: Any, outputs: Any) -> Any:
    """The flat outputs, as the model returned them."""
    if structure is None or isinstance(structure, int):
        return None if structure is None else outputs[structure]
    ((kind, items),) = structure.items()
    if kind == "dict":
        return {key: nested(item, outputs) for key, item in items}
    return {"tuple": tuple, "list": list}[kind](nested(item, outputs) for item in items)


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"{value!r:.40} is not of type {kind.__name__}")
    return value


def _number(value: Any, least: int = 0, most: int = 1 << 48) -> int:
    if not least <= _typed(value, int) <= most:
        raise ValueError(f"{value} is outside {least}..{most}")
    return value


def _texts(values: Any) -> list[str]:
    return [_typed(value, str) for value in _typed(values, list)]


def _shape(values: Any) -> tuple[int, ...]:
    shape = tuple(_number(size, 1) for size in _typed(values, list))
    _number(len(shape), 0, 16)
    _number(math.prod(shape), 1, _LARGEST_TENSOR)
    return shape


def _path(text: Any) -> str:
    if not all(re.fullmatch(r"[\w+-][\w.+-]{0,200}", part, re.ASCII) for part in _typed(text, str).split("/")):
        raise OffloadError(f"The manifest names the file {text[:80]!r}, which is not a plain path inside the bundle.")
    return text


def _tensor(data: Any) -> TensorSpec:
    return TensorSpec(
        _typed(data["name"], str), _shape(data["shape"]), _DTYPES[_DTYPES.index(data["dtype"])], float(data["limit"])
    )


def _port(data: Any) -> Port:
    strides = None if data["strides"] is None else tuple(map(_number, data["strides"]))
    fix, region, address = _number(data["fix"], -128, 127), _number(data["region"]), _number(data["address"])
    return Port(_typed(data["name"], str), _shape(data["shape"]), fix, region, address, strides)


def _span(values: Any) -> tuple[int, int]:
    start, size = map(_number, values)
    return start, size


def _subgraph(data: Any) -> SubgraphSpec:
    return SubgraphSpec(
        name=_path(data["name"]),
        file=_path(data["file"]),
        inputs=[_port(port) for port in _typed(data["inputs"], list)],
        outputs=[_port(port) for port in _typed(data["outputs"], list)],
        regions={int(region): _number(size) for region, size in data["regions"].items()},
        code=_span(data["code"]),
        constants={int(region): _span(span) for region, span in data["constants"].items()},
        yardstick_cycles=_number(data["yardstick_cycles"]),
        description=_typed(data["description"], str),
    )


def parse(text: bytes, source: str) -> Manifest:
    with malformed(source):
        data = json.loads(text)
        if _number(data["format"], 1) > FORMAT:
            raise OffloadError(
                f"{source} has format version {data['format']}, and this offload reads up to {FORMAT}. "
                "Run the bundle's own ./offload, or upgrade vitis-offload."
            )
        target, steps = data["target"], data["preprocessing"]
        clock, cores = _number(target["clock_mhz"], 1, 10_000), _number(target["cores"], 1, 64)
        numbers = [tuple(map(float, _typed(steps[key], list))) for key in ("mean", "std")]
        manifest = Manifest(
            model=_typed(data["model"], str),
            target=Target(int(target["fingerprint"], 16), _typed(target["label"], str), clock, cores),
            subgraphs=[_subgraph(entry) for entry in _typed(data["subgraphs"], list)],
            kind=_typed(data["kind"], str),
            inputs=[_tensor(entry) for entry in _typed(data["inputs"], list)],
            outputs=[_tensor(entry) for entry in _typed(data["outputs"], list)],
            structure=data["structure"],
            preprocessing=Preprocessing(
                numbers[0], numbers[1], steps["crop"], steps["interpolation"], _typed(steps["bgr"], bool)
            ),
            task=TASKS[TASKS.index(data["task"])] if data.get("task") else "",
            levels=tuple(float(data["levels"][end]) for end in (0, 1)) if data.get("levels") else None,
            classes=_texts(data["classes"]),
            timing_only=_texts(data["timing_only"]),
            awaiting_compiler=[_path(name) for name in _texts(data["awaiting_compiler"])],
            needs_avx2=_typed(data["needs_avx2"], bool),
            command=_texts(data["command"]),
            version=_typed(data["version"], str),
            files={_path(path): _typed(digest, str) for path, digest in data["files"].items()},
        )
        nested(manifest.structure, manifest.outputs)
        if manifest.kind not in ("model", "selftest") or (
            manifest.kind == "model" and not (manifest.inputs and manifest.outputs)
        ):
            raise ValueError("it describes neither a model nor a self-test")
        return manifest
