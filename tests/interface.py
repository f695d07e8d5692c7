"""What other people's programs rely on: flags, public signatures, JSON keys, and what a stored bundle gives.

Run with a release's own Python, it records them, with that release's bundles:

    RELEASE/.venv/bin/python tests/interface.py tests/fixtures/release-VERSION
"""

import argparse
import contextlib
import inspect
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from torch import nn

import vitis_offload
from vitis_offload.cli import main
from vitis_offload.cli.arguments import parser
from vitis_offload.runtime.session import Session

MODELS = ("classifier", "segmenter")
_ONLY_FOR_A_BOARD = ("runtime/", "vitis_offload/", "offload", "cpu/aarch64", "report.html")


def classifier():
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.MaxPool2d(3), nn.Flatten(), nn.Linear(32, 6))


def segmenter():
    """Two subgraphs, each worth its call, with the CPU between and after them."""
    layers = [nn.Conv2d(3, 32, 7, 1, 3), nn.Softmax(1), nn.Conv2d(32, 6, 5, 1, 2), nn.MaxPool2d(4)]
    return nn.Sequential(*layers, nn.Upsample((16, 16), mode="bilinear"))


def flags():
    """For each command: its positional arguments by place, and its flags by each spelling."""
    (commands,) = (action for action in parser()._actions if isinstance(action, argparse._SubParsersAction))
    found = {}
    for name, command in {"": parser(), **commands.choices}.items():
        found[name] = {}
        for place, action in enumerate(command._get_positional_actions()):
            found[name][str(place)] = _flag(action)
        for action in command._get_optional_actions():
            found[name] |= dict.fromkeys(action.option_strings, _flag(action))
    return found


def _flag(action):
    return {
        "values": action.nargs,
        "required": action.required,
        "default": action.default,
        "choices": list(action.choices or []),
    }


def signatures():
    """Each parameter as [name, kind, default]. A session is public, because `load` returns one."""
    public = {name: getattr(vitis_offload, name) for name in vitis_offload.__all__}
    public |= {"Session.__call__": Session.__call__, "Session.preprocess": Session.preprocess}
    found = {}
    for name, value in public.items():
        described = callable(value) and value is not vitis_offload.OffloadError
        parameters = inspect.signature(value).parameters.values() if described else []
        found[name] = [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters]
    return found


def printed(*words):
    """The JSON that a command prints. It writes to the descriptor, and not to sys.stdout."""
    with tempfile.TemporaryFile() as output, contextlib.ExitStack() as stack:
        stdout = os.dup(1)
        stack.callback(os.close, stdout)
        stack.callback(os.dup2, stdout, 1)
        os.dup2(output.fileno(), 1)
        assert main([*map(str, words), "--json"]) == 0, words
        output.seek(0)
        return json.load(output)


def keys(value, path=""):
    """The path of every key, as in ".subgraphs[].name"."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, f"{path}[]")}
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in (f"{path}.{key}", *keys(item, f"{path}.{key}"))}
    return set()


def write_data(folder):
    """Two photos, laid out for a classifier and for a segmenter."""
    for index in range(2):
        photo = cv2.resize(np.random.default_rng(index).integers(0, 256, (3, 4, 3), np.uint8), (16, 16))
        files = {f"classifier/{index}": photo, "segmenter/images": photo, "segmenter/masks": photo[..., 0] % 6}
        for name, pixels in files.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / name / f"{index}.png"), pixels)


def keys_on_bundle(bundle, data):
    """Of each command that takes a bundle."""
    photo, output = data / "segmenter/images/0.png", data / "result.npz"
    results = {
        "inspect": printed("inspect", bundle),
        "inspect --ir --asm": printed("inspect", bundle, "--ir", "--asm"),
        "run": printed("run", bundle, photo, "-o", output),
        "eval": printed("eval", bundle, "--data", data / bundle.name),
        "check": printed("check", bundle),
        "bench": printed("bench", bundle, "--repeat", 1),
    }
    return {f"{command} {bundle.name}": keys(result) for command, result in results.items()}


def json_keys(work):
    """Of every command. The bundles that it builds are left in the folder."""
    data, found, results = work / "data", {}, {}
    write_data(data)
    for name in MODELS:
        model = [f"{__file__}:{name}", "--input-shape", "1x3x16x16", "--weights", "random"]
        results[f"build {name}"] = printed("build", *model, "--calib", data / "segmenter/images", "-o", work / name)
        found |= keys_on_bundle(work / name, data)
    xmodel = work / "classifier/vitis_ai_0.xmodel"
    results |= {
        "inspect MODEL": printed("inspect", *model),
        "inspect XMODEL": printed("inspect", xmodel),
        "run XMODEL": printed("run", xmodel),
        "compile": printed("compile", xmodel, "--target", "ultra96", "-o", work / "other.xmodel"),
        "finish": printed("finish", work / "segmenter"),
        "selftest -o": printed("selftest", "--target", "B512", "-o", work / "selftest"),
        "selftest": printed("selftest", work / "selftest"),
        "targets": printed("targets"),
        "models": printed("models"),
    }
    return found | {command: keys(result) for command, result in results.items()}


def answer(bundle, photo, device):
    session = vitis_offload.load(bundle, device)
    return session(session.preprocess(photo))


def _keep(bundle, folder):
    """Without the megabytes that only a board uses."""
    manifest = json.loads((bundle / "manifest.json").read_text())
    files = {name: digest for name, digest in manifest["files"].items() if not name.startswith(_ONLY_FOR_A_BOARD)}
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(bundle / name, folder / name)
    (folder / "manifest.json").write_text(json.dumps({**manifest, "files": files, "command": []}))


def record(folder):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        found = {command: sorted(paths) for command, paths in json_keys(work).items()}
        for model in MODELS:
            _keep(work / model, folder / model)
        photo = shutil.copy(work / "data/segmenter/images/0.png", folder / "photo.png")
    np.savez(folder / "answers.npz", **{model: answer(folder / model, photo, "simulator") for model in MODELS})
    for name, facts in {"flags": flags(), "signatures": signatures(), "keys": found}.items():
        lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in facts.items())
        (folder / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
