"""The commands and their flags. This imports nothing slow, so that --help answers at once."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any

import vitis_offload
from vitis_offload.api import DEFAULT_TARGET
from vitis_offload.choices import (
    ALLOWED_REWRITES,
    ATTENTIONS,
    COMPILERS,
    EFFORTS,
    EXTRA_TIME,
    HEADS,
    MODELS,
    PREPROCESSINGS,
    SCHEDULES,
    TASKS,
)

_EXAMPLES = """a first result:
  offload samples
  offload build timm:resnet18.a1_in1k --target kv260 --calib samples/photos -o resnet
  offload run resnet samples/cat.jpg

other examples:
  offload build deeplabv3 --target DPUCZDX8G-zcu104 --calib photos -o out
  offload build net.py:Net --weights net.pt --input-shape 1x3x240x320 --calib photos --preprocess imagenet
  offload build yolov8n.onnx --target kv260 --calib photos -o yolo
  offload eval yolo --data data.yaml
  offload bench yolo --host root@board
  offload run yolo 0 --then plates --serve --host root@board

`offload COMMAND --help` lists a command's flags.
"""


def _shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[xX,*\u00d7]\s*", text.strip("()[] "))
    if not all(re.fullmatch(r"\d{1,12}", size, re.ASCII) and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 1x3x224x224")
    return tuple(map(int, sizes))


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(number) for number in text.strip("()[] ").replace(",", " ").split())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers such as 0.5,0.5,0.5") from None


def _percent(text: str) -> float:
    try:
        return float(text.removesuffix("%"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 15") from None


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.strip("[]").split(",")]


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 100_000:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 100000")
    return int(text)


def _size(text: str) -> tuple[int, ...]:
    if len(sides := _shape(text)) != 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not a width and a height such as 1280x720")
    return sides


def _seconds(text: str) -> float:
    if not re.fullmatch(r"inf|\d+(\.\d*)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, or inf")
    return float(text)


def _address(text: str) -> tuple[str, int | None]:
    """Only this machine can reach it, unless another address is named."""
    parts = re.fullmatch(r"(?:(\d+)|(\[[\w:.%]+\]|[\w.-]*)(?::(\d+))?)", text, re.ASCII)
    port = parts and (parts[1] or parts[3])
    if not parts or int(port or 0) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port or an address, such as 8080 or 0.0.0.0:8080")
    return (parts[2] or "127.0.0.1").strip("[]"), int(port) if port else None


def _target(command: Any, *flags: str) -> None:
    meaning = "a board such as kv260, a DPU's size or fingerprint, an arch.json, or saved `xdputil query` output"
    command.add_argument("--target", *flags, metavar="T", help=f"{meaning} (default: {DEFAULT_TARGET})")


def _schedule(command: Any) -> None:
    meaning = "safe and serial are slower programs, for a board on which the fast one goes wrong"
    command.add_argument("--schedule", choices=SCHEDULES, default=SCHEDULES[0], help=meaning)


def _verbose(command: Any) -> None:
    command.add_argument("-v", "--verbose", action="store_true", help="print the whole report, not only its summary")


def _model_flags(command: Any) -> Any:
    """Returns the group that describes the model."""
    group = command.add_argument_group("the model")
    add = group.add_argument
    add("--input-shape", type=_shape, action="append", default=[], metavar="1x3x224x224", help="once for each input")
    add("--weights", metavar="FILE|random", help="a checkpoint, or random weights for timing only")
    add("--head", choices=HEADS, help="a detector's family: how to read its outputs, and prepare its input")
    anchors = "of a YOLOv5 that was cut at its last convolutions: widths and heights, a model's YAML or a Darknet .cfg"
    add("--anchors", metavar="NUMBERS|FILE", help=anchors)
    add("--trust-code", action="store_true", help="load a model even if that could run code from its files")
    transformed = "whether a googlenet or inception_v3 was trained with torchvision's transform_input"
    add("--transform-input", action=argparse.BooleanOptionalAction, help=transformed)
    return group


def _placing_flags(command: Any) -> Any:
    """Returns their group."""
    group = command.add_argument_group("what runs where")
    add = group.add_argument
    kept = "modules to keep in float; may hold * and ?"
    add("--keep-on-cpu", action="append", default=[], metavar="PATTERN", help=kept)
    rewrites = f"a change to the model that is faster and alters its answers: {', '.join(ALLOWED_REWRITES)}"
    add("--allow", action="append", default=[], metavar="REWRITE", help=rewrites)
    where = "where attention and norms run: auto is the DPU, unless that is slower or too inexact"
    add("--attention", choices=ATTENTIONS, default=ATTENTIONS[0], help=where)
    _schedule(group)
    add("--compiler", choices=COMPILERS, default=COMPILERS[0], help="who generates the DPU's code: offload, or AMD")
    return group


def _compiler_command(command: Any) -> None:
    command.add_argument(
        "--compiler-command", metavar="COMMAND", help="how to run vai_c_xir; {dir} stands for its working folder"
    )


def _device(command: Any) -> None:
    meaning = "auto is the DPU on a board, and elsewhere the reference, which gives the same integers"
    command.add_argument("--device", choices=("auto", "dpu", "simulator", "reference"), default="auto", help=meaning)


def _bundle(command: Any) -> None:
    command.add_argument(
        "bundle", nargs="?", metavar="BUNDLE", help="default: the launcher's own folder, else the current one"
    )
    _device(command)


def _host(command: Any) -> None:
    command.add_argument("--host", metavar="USER@BOARD", help="copy the bundle there, and run it, through ssh")
    command.add_argument("--sudo", action="store_true", help="with --host: run as root there, as PYNQ and Ubuntu need")


def _retry(command: Any) -> None:
    command.add_argument("--retry", action="store_true", help="on a board: test the bundle again, as on its first run")


def _preprocessing_flags(command: Any) -> None:
    add = command.add_argument_group(
        "preprocessing", "input = (pixel / 255 - mean) / std. Named models and heads bring their own; others must say."
    ).add_argument
    add("--preprocess", choices=PREPROCESSINGS, help="a usual mean and std, by the range that they give")
    add("--mean", type=_numbers, metavar="R,G,B", help="for any other range")
    add("--std", type=_numbers, metavar="R,G,B", help="goes with --mean")
    add("--crop", type=float, metavar="SHARE", help="keep the proportions, and this share of the centre, such as 0.875")
    padded = "keep the proportions, and pad with grey (default: around the centre)"
    add("--letterbox", nargs="?", const="centre", choices=("centre", "center", "top-left", "off"), help=padded)
    add("--interpolation", choices=("bilinear", "bicubic", "opencv"), help="Pillow's two, or OpenCV's far quicker one")
    add("--bgr", action="store_true", default=None, help="blue first; mean and std are then in that order too")


def _build(command: Any) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help=MODELS)
    _target(command)
    calib = "32 or more photos like those that the model will see, or an .npy or .npz; without it, for timing only"
    add("--calib", metavar="PATH", help=calib)
    add("-o", "--output", metavar="DIR", help="default: build/MODEL")
    _verbose(command)
    add("--no-cache", dest="cache", action="store_false", help="reuse nothing from earlier builds, and keep nothing")
    add = _model_flags(command).add_argument
    add("--task", choices=TASKS, help="what `run` shows and `eval` scores (default: told from the model's output)")
    add("--labels", metavar="FILE", help="the names of the classes: one on each line, a data.yaml, or a COCO JSON file")
    _preprocessing_flags(command)
    add = command.add_argument_group("accuracy").add_argument
    add("--effort", choices=EFFORTS, default=EFFORTS[0], help="fast builds sooner, and loses more accuracy")
    spent = (
        "the most DPU time to spend on accuracy; 0 gives the fastest build "
        f"(default: what a usable answer needs, and up to {EXTRA_TIME:g} more)"
    )
    add("--extra-time", type=_percent, metavar="PERCENT", help=spent)
    scaled = (
        "give each channel of the xmodels' inputs and outputs a scale and an offset; more accurate, but a plain VART "
        "program must apply them from the manifest (always on for a detector)"
    )
    add("--scaled-ports", action="store_true", help=scaled)
    add("--requantize", action="store_true", help="do not keep a quantized ONNX model's own integers")
    add(
        "--accept-loss",
        action="store_true",
        help="write the bundle even if int8 is far from float, or the data is poor",
    )
    _compiler_command(_placing_flags(command))


def _inspect(command: Any) -> None:
    add = command.add_argument
    add("subject", nargs="?", metavar="MODEL|BUNDLE|XMODEL")
    _target(command)
    _verbose(command)
    add("--html", metavar="FILE", help="write the whole report as one page")
    add("--fps", type=float, metavar="RATE", help="name the smallest DPU, and the largest input, that reach this rate")
    add = command.add_argument_group("looking inside").add_argument
    add("--layers", action="store_true", help="the whole report, with every layer's time and error")
    add("--ir", action="store_true", help='print mod["main"] and each mod["vitis_ai_N"]')
    add("--asm", action="store_true", help="print the DPU's instructions")
    add("--trace", metavar="FILE", help="write the DPU's estimated timeline, for ui.perfetto.dev")
    add("--subgraph", metavar="NAME", help="with --asm or --trace: only this one")
    _model_flags(command)
    _placing_flags(command)
    command.description += " With --target all, a model on each of the eight sizes of DPU."


def _run(command: Any) -> None:
    add = command.add_argument
    inputs = "images, folders, an .npy or an .npz, or else one video or camera (0, or /dev/video0)"
    add("paths", nargs="+", metavar="PATH", help=f"BUNDLE or XMODEL, then {inputs}")
    kinds = "a picture, a video, a folder of pictures, .json (or .jsonl for a stream), or .npz for the model's outputs"
    add("-o", "--output", metavar="OUT", help=kinds)
    _device(command)
    add("--subgraph", metavar="NAME", help="of an xmodel")
    add = command.add_argument_group("a detector").add_argument
    add("--conf", type=float, metavar="SCORE", help="a detector's least score (default: the bundle's, mostly 0.25)")
    add(
        "--iou",
        type=float,
        metavar="SHARE",
        help="the most that two boxes of a class may overlap (default: the bundle's)",
    )
    add("--classes", type=_words, metavar="A,B", help="the only classes to give, by name or number")
    add("--max-det", type=_count, metavar="N", help="the most boxes to give (default: the bundle's, mostly 300)")
    add("--agnostic", action="store_true", default=None, help="a box suppresses those of other classes too")
    add("--track", action="store_true", help="give a detector's boxes ids that last from frame to frame")
    add = command.add_argument_group("a second model").add_argument
    add("--then", metavar="BUNDLE", help="run this on each box that a detector finds")
    add("--then-classes", type=_words, metavar="A,B", help="only on the boxes of these classes")
    add("--margin", type=float, metavar="SHARE", help="how much of a box's size to add on each side, such as 0.1")
    watching = command.add_argument_group("a video or a camera")
    served = "show it in a browser (default: 127.0.0.1:8080; 0.0.0.0 lets other machines in)"
    watching.add_argument("--serve", nargs="?", const=_address(""), type=_address, metavar="ADDRESS:PORT", help=served)
    watching.add_argument("--show", action="store_true", help="show it in a window")
    _host(watching)
    add = watching.add_argument
    add("--frames", type=_count, metavar="N", help="stop a video or a camera after this many")
    add("--threads", type=_count, metavar="N", help="frames worked on at once (default: enough for the DPU and CPU)")
    add = command.add_argument_group("cameras").add_argument
    add("--size", type=_size, metavar="1280x720", help="the width and height to ask for")
    add("--fps", type=float, metavar="N", help="the frames a second to ask for")
    add("--format", metavar="CODE", help="the format to ask for, such as MJPG or YUYV")
    lost = "how long to try a lost camera or address again (default: 30; with --serve, inf)"
    add("--reconnect", type=_seconds, metavar="SECONDS", help=lost)


def _eval(command: Any) -> None:
    meaning = (
        "class folders, a folder with a labels file, images/ and masks/, a YOLO data.yaml, images/ and labels/, "
        "a COCO JSON file, or anything that --calib takes"
    )
    command.add_argument("--data", required=True, type=Path, metavar="PATH", help=meaning)
    _bundle(command)
    add = command.add_argument_group("detection").add_argument
    add("--images", type=Path, metavar="DIR", help="the photos of a COCO JSON file, if they are not beside it")
    add("--save-results", type=Path, metavar="FILE", help="write the int8 boxes as COCO's results file")
    add("--results", type=Path, metavar="FILE", help="score such a file, from a board, and run nothing")


def _bench(command: Any) -> None:
    _host(command)
    _bundle(command)
    command.add_argument("--threads", type=_count, metavar="N", help="for throughput (default: one for each DPU core)")
    command.add_argument(
        "--number", type=_count, default=1, metavar="N", help="runs that each timing averages (default: 1)"
    )
    command.add_argument("--repeat", type=_count, metavar="N", help="timings (default: 5 to 50, as fit in 10 s)")
    _retry(command)


def _check(command: Any) -> None:
    _bundle(command)
    command.add_argument("--runs", type=_count, metavar="N", help="default: 5 on the DPU, else 2")
    _retry(command)
    _host(command)


def _compile(command: Any) -> None:
    add = command.add_argument
    add("input", nargs="?", metavar="IN.xmodel", help="quantized, or already compiled")
    add("-x", "--xmodel", help="the same, as vai_c_xir names it")
    _target(command, "-a", "--arch")
    written = "a folder gets NAME.xmodel, meta.json and md5sum.txt"
    add("-o", "--output", "--output_dir", default=".", metavar="OUT.xmodel|DIR", help=written)
    add("-n", "--net_name", default="deploy", metavar="NAME")
    add("-e", "--options", metavar="JSON", help='as in {"output_ops": "a_fix,b_fix"}')
    inner = "inner tensors to make outputs"
    add("--output-ops", "--output_ops", action="append", default=[], metavar="NAMES", help=inner)
    _schedule(command)


def _selftest(command: Any) -> None:
    _bundle(command)
    _target(command)
    command.add_argument("-o", "--output", metavar="DIR", help="write a self-test bundle, instead of running one")
    command.add_argument("--skip", action="append", default=[], metavar="NAME", help="a program not to run")
    result = "the file to send back; give it as BUNDLE to read it (default on a DPU: selftest-result.json)"
    command.add_argument("--result", metavar="FILE", help=result)
    _host(command)


def _pack(command: Any) -> None:
    command.add_argument("bundle", metavar="BUNDLE")
    more = "more bundles, your script, and any files that it needs"
    command.add_argument("more", nargs="*", default=[], metavar="BUNDLE|FILE", help=more)
    command.add_argument("--service", action="store_true", help="add a systemd unit that starts the script at boot")
    command.add_argument("-o", "--output", metavar="FILE.tar", help="or FILE.tar.gz (default: the bundle's name)")


def _finish(command: Any) -> None:
    command.add_argument("bundle", metavar="BUNDLE")
    _verbose(command)
    _compiler_command(command)


def _samples(command: Any) -> None:
    command.add_argument("-o", "--output", default="samples", metavar="DIR", help="a new folder (default: samples)")


# name: (handler, flags, summary, example). An example follows the command's name.
_COMMANDS = {
    "build": ("building:build", _build, "compile a model into a bundle", "timm:resnet18.a1_in1k --calib photos -o out"),
    "inspect": ("inspecting:inspect", _inspect, "say what runs where, why, and how fast", "efficientnet_b0"),
    "run": ("run.running:run", _run, "give answers for photos, a video or a camera", "out photo.jpg"),
    "eval": ("measuring:evaluate", _eval, "measure accuracy in float and int8", "out --data val"),
    "bench": ("measuring:bench", _bench, "check a bundle, then time it", "out --host root@kv260 --threads 2"),
    "pack": ("shipping:pack", _pack, "write bundles and a script as one file, for a board", "yolo plates app.py"),
    "check": ("measuring:check", _check, "check that a device gives the build's answers", "out --device simulator"),
    "compile": ("building:compile_xmodel", _compile, "compile or retarget an xmodel", "net.xmodel -a kv260 -o out"),
    "selftest": ("selftesting:selftest", _selftest, "test a board's DPU", "--target kv260 -o selftest"),
    "finish": ("building:finish", _finish, "add what a build had to leave out", "out"),
    "samples": ("sampling:samples", _samples, "write public-domain photos and a video to try", "-o samples"),
    "targets": ("listing:targets", lambda _: None, "list the targets", ""),
    "models": ("listing:models", lambda _: None, "list the models that can be built by name", ""),
}


def _usage(command: argparse.ArgumentParser) -> str:
    """Without the optional flags, which would bury a mistake's message."""
    formatter = argparse.HelpFormatter(command.prog)
    formatter.add_usage(None, [x for x in command._actions if x.required or not x.option_strings], [], prefix="")
    return f"{formatter.format_help().strip()} [FLAGS]"


def parser() -> argparse.ArgumentParser:
    raw = argparse.RawDescriptionHelpFormatter
    top = argparse.ArgumentParser(
        "offload", description="Put a PyTorch or ONNX vision model on AMD's DPU.", epilog=_EXAMPLES, formatter_class=raw
    )
    top.add_argument("--version", action="version", version=f"offload {vitis_offload.__version__}")
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    for name, (handler, add_flags, summary, example) in _COMMANDS.items():
        # Abbreviations would break as flags are added.
        command = commands.add_parser(name, help=summary, formatter_class=raw, allow_abbrev=False)
        command.description = f"{summary[0].upper()}{summary[1:]}."
        command.epilog = f"example:\n  offload {name} {example}"
        add_flags(command)
        command.add_argument("--json", action="store_true", help="print only JSON on stdout")
        command.usage = _usage(command)
        command.set_defaults(handler=handler)
    return top
