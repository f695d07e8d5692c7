"""manifest.json: what a bundle holds. Reading checks every field, since the file may have come from anywhere."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vitis_offload.bundle.checked import number, pair, plain_path, shape_of, texts, typed
from vitis_offload.bundle.detection import Detection, read_detection
from vitis_offload.bundle.readings import Points, Text, read_points, read_text
from vitis_offload.choices import TASKS
from vitis_offload.dpu.program import Port, Program
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError, malformed
from vitis_offload.media.preprocess import WAYS_TO_DECLARE, Preprocessing, image_size, takes_images

FORMAT = 4  # what is written; the earlier ones are read too
NAME = "manifest.json"
LARGEST_BYTES = 16 << 20
_FRAME_GIVES = ("", "outputs", "classes", "ports")
_DTYPES = ("float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64", "bool")


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    limit: float = 0.0  # of an input: the furthest that calibration went from its centre
    centre: float = 0.0


@dataclass(frozen=True)
class MappedPort(Port):
    """Its real value is q * 2**-fix * scale + offset, with a scale and an offset for each channel."""

    scale: tuple[float, ...] = ()
    offset: tuple[float, ...] = ()

    @staticmethod
    def of(port: Port, scale: Iterable[float], offset: Iterable[float]) -> MappedPort:
        mapped = MappedPort(**vars(port), scale=tuple(map(float, scale)), offset=tuple(map(float, offset)))
        sound = all(map(math.isfinite, mapped.scale + mapped.offset)) and min(mapped.scale) > 0
        if not sound or not len(mapped.scale) == len(mapped.offset) == port.shape[-1]:
            raise ValueError(f"{port.name} needs a positive scale and an offset for each channel")
        return mapped


def port_map(port: Port) -> tuple[np.ndarray, np.ndarray]:
    """For each channel, what one int8 step is worth, and what 0 is."""
    scale, offset = (port.scale, port.offset) if isinstance(port, MappedPort) else (1, 0)
    channels = port.shape[-1]
    return np.full(channels, scale, np.float32) * np.float32(2.0**-port.fix), np.full(channels, offset, np.float32)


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
    preprocessing_guessed: bool = False  # nobody said how a photo is prepared, so none is taken
    task: str = ""  # one of TASKS; empty in a bundle that leaves it to be guessed
    channels_last: bool = False  # of the first output, if it is a map
    levels: tuple[float, ...] | None = None  # an image's black and white, unless it is normalised as the input is
    mask_threshold: float | None = None  # over which a segmenter's one channel means the foreground
    detection: Detection | None = None
    points: Points | None = None
    text: Text | None = None
    input_table: list[list[int]] = field(default_factory=list)  # for each channel, the int8 of each pixel value
    frame_gives: str = ""  # "outputs", "classes" or "ports", if the CPU part has a function `frame` for `predict`
    classes: list[str] = field(default_factory=list)
    timing_only: list[str] = field(default_factory=list)  # the reasons why its outputs mean nothing
    accepted_losses: list[str] = field(default_factory=list)  # why the build would have failed, but for --accept-loss
    awaiting_compiler: list[str] = field(default_factory=list)  # subgraphs that AMD's compiler has yet to compile
    needs_avx2: bool = False  # the x86 libraries
    command: list[str] = field(default_factory=list)  # that builds it again, without --target
    version: str = ""
    files: dict[str, str] = field(default_factory=dict)  # path: SHA-256

    @property
    def copies(self) -> int:
        """How many times a photo is repeated, to fill the model's batch."""
        takes_photos = len(self.inputs) == 1 and takes_images(self.inputs[0].shape) and not self.preprocessing_guessed
        return self.inputs[0].shape[0] if takes_photos else 1

    def to_json(self) -> str:
        data = dataclasses.asdict(self)
        data["target"]["fingerprint"] = hex(self.target.fingerprint)
        return json.dumps({"format": FORMAT, **data}, indent=1)

    def check_takes_photos(self) -> None:
        if self.preprocessing_guessed:
            raise OffloadError(
                "This bundle was not told how its model's input is made from a photo, so it takes only tensors. "
                f"Build it again with {WAYS_TO_DECLARE}"
            )

    def check_gives_answers(self) -> None:
        if self.timing_only:
            way_out = "For answers, build it with --calib and trained weights. `offload bench` times it as it is."
            raise OffloadError(f"{timing_only_notice(self.timing_only)} {way_out}")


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


def _tensor(data: Any) -> TensorSpec:
    return TensorSpec(
        typed(data["name"], str),
        shape_of(data["shape"]),
        _DTYPES[_DTYPES.index(data["dtype"])],
        float(data["limit"]),
        float(data.get("centre", 0)),
    )


def _port(data: Any) -> Port:
    strides = None if data["strides"] is None else tuple(map(number, data["strides"]))
    fix, region, address = number(data["fix"], -128, 127), number(data["region"]), number(data["address"])
    port = Port(typed(data["name"], str), shape_of(data["shape"]), fix, region, address, strides)
    if "scale" not in data and "offset" not in data:
        return port
    return MappedPort.of(port, data.get("scale", [1] * port.shape[-1]), data.get("offset", [0] * port.shape[-1]))


def _span(values: Any) -> tuple[int, int]:
    start, size = map(number, values)
    return start, size


def _subgraph(data: Any) -> SubgraphSpec:
    return SubgraphSpec(
        name=plain_path(data["name"]),
        file=plain_path(data["file"]),
        inputs=[_port(port) for port in typed(data["inputs"], list)],
        outputs=[_port(port) for port in typed(data["outputs"], list)],
        regions={int(region): number(size) for region, size in data["regions"].items()},
        code=_span(data["code"]),
        constants={int(region): _span(span) for region, span in data["constants"].items()},
        yardstick_cycles=number(data["yardstick_cycles"]),
        description=typed(data["description"], str),
    )


def _input_table(data: Any) -> list[list[int]]:
    rows = data.get("input_table", (data.get("detection") or {}).get("input_table", []))  # format 2 has it there
    if [len(row) for row in rows] not in ([], [256] * 3):
        raise ValueError("its input table has the wrong size")
    return [[number(value, -128, 127) for value in row] for row in rows]


def _preprocessing(data: Any) -> Preprocessing:
    mean, std = (tuple(map(float, typed(data[key], list))) for key in ("mean", "std"))
    return Preprocessing(
        mean,
        std,
        data["crop"],
        data["interpolation"],
        typed(data["bgr"], bool),
        data.get("letterbox"),
        typed(data.get("ties_to_even", False), bool),
        integers=data.get("integers"),
        crop_rounds_down=typed(data.get("crop_rounds_down", False), bool),
        crop_squashes=typed(data.get("crop_squashes", False), bool),
        padding=number(data.get("padding", Preprocessing.padding), 0, 255),
    )


def parse(text: bytes, source: str) -> Manifest:
    with malformed(source):
        data = json.loads(text)
        if number(data["format"], 1) > FORMAT:
            raise OffloadError(
                f"{source} has format version {data['format']}, and this offload reads up to {FORMAT}. "
                "Run the bundle's own ./offload, or upgrade vitis-offload."
            )
        target = data["target"]
        clock, cores = number(target["clock_mhz"], 1, 10_000), number(target["cores"], 1, 64)
        manifest = Manifest(
            model=typed(data["model"], str),
            target=Target(int(target["fingerprint"], 16), typed(target["label"], str), clock, cores),
            subgraphs=[_subgraph(entry) for entry in typed(data["subgraphs"], list)],
            kind=typed(data["kind"], str),
            inputs=[_tensor(entry) for entry in typed(data["inputs"], list)],
            outputs=[_tensor(entry) for entry in typed(data["outputs"], list)],
            structure=data["structure"],
            preprocessing=_preprocessing(data["preprocessing"]),
            preprocessing_guessed=typed(data.get("preprocessing_guessed", False), bool),
            task=TASKS[TASKS.index(data["task"])] if data.get("task") else "",
            channels_last=typed(data.get("channels_last", False), bool),
            accepted_losses=texts(data.get("accepted_losses", [])),
            levels=pair(data["levels"]) if data.get("levels") else None,
            mask_threshold=None if data.get("mask_threshold") is None else float(data["mask_threshold"]),
            input_table=_input_table(data),
            frame_gives=_FRAME_GIVES[_FRAME_GIVES.index(data.get("frame_gives", ""))],
            classes=texts(data["classes"]),
            timing_only=texts(data["timing_only"]),
            awaiting_compiler=[plain_path(name) for name in texts(data["awaiting_compiler"])],
            needs_avx2=typed(data["needs_avx2"], bool),
            command=texts(data["command"]),
            version=typed(data["version"], str),
            files={plain_path(path): typed(digest, str) for path, digest in data["files"].items()},
        )
        nested(manifest.structure, manifest.outputs)
        if manifest.kind not in ("model", "selftest") or (
            manifest.kind == "model" and not (manifest.inputs and manifest.outputs)
        ):
            raise ValueError("it describes neither a model nor a self-test")
        ports = manifest.subgraphs[-1].outputs if manifest.subgraphs else []
        if manifest.task == "points":
            manifest.points = read_points(data["points"])
        if manifest.task == "text":
            manifest.text = read_text(data["text"], ports, len(manifest.classes))
        if manifest.task == "detect":
            image_size(manifest.inputs[0].shape)
            manifest.detection = read_detection(data["detection"], ports, len(manifest.classes))
        return manifest
