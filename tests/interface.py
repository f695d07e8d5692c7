"""What other people's programs rely on: flags, public signatures, JSON keys, and what a stored bundle gives.

Run with a release's own Python, it records them, with that release's bundles:

    RELEASE/.venv/bin/python tests/interface.py tests/fixtures/release-VERSION
"""

import argparse
import contextlib
import hashlib
import inspect
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

import vitis_offload
from vitis_offload.cli import main
from vitis_offload.cli.arguments import parser
from vitis_offload.runtime.session import Session

MODELS = ("classifier", "segmenter", "detector")
HEADER = Path(vitis_offload.__file__).parent / "c" / "offload.h"
_NOT_KEPT = ("runtime/", "vitis_offload/", "offload", "cpu/aarch64", "report.html", "c/")
_FLAGS = {"detector": ["--input-shape", "1x3x24x24", "--head", "yolox"]}
_IMAGENET = ["--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"]


def classifier():
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.MaxPool2d(3), nn.Flatten(), nn.Linear(32, 6))


def segmenter():
    """Two subgraphs, each worth its call, with the CPU between and after them."""
    layers = [nn.Conv2d(3, 32, 7, 1, 3), nn.Softmax(1), nn.Conv2d(32, 6, 5, 1, 2), nn.MaxPool2d(4)]
    return nn.Sequential(*layers, nn.Upsample((16, 16), mode="bilinear"))


class detector(nn.Conv2d):
    """A YOLOX with one grid and two classes."""

    def __init__(self):
        super().__init__(3, 7, 4, 4)

    def forward(self, x):
        rows = super().forward(x).flatten(2).mT
        return torch.cat([rows[..., :4], rows[..., 4:].sigmoid()], 2)


def header_declarations(text):
    """Each function's prototype; and each structure's members and each enumeration's names, which may only grow."""
    text = " ".join(re.sub(r"/\*.*?\*/|#.*?\n", " ", text, flags=re.S).split())
    types = {name: re.findall(r"[^;, ][^;,]*", body) for body, name in re.findall(r"\{ ([^{}]*) \} (\w+);", text)}
    return types | {name: [whole] for whole, name in re.findall(r"(\w[\w *]* (offload_\w+)\([^()]*\));", text)}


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
    public["Session.predict"] = Session.predict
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
    """A few photos, laid out for each of the models."""
    for index in range(16):
        photo = cv2.resize(np.random.default_rng(index).integers(0, 256, (3, 4, 3), np.uint8), (16, 16))
        files = {f"classifier/{index % 2}": photo, "segmenter/masks": photo[..., 0] % 6}
        for name, pixels in (files | dict.fromkeys(["segmenter/images", "detector/images"], photo)).items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / name / f"{index}.png"), pixels)
        (folder / "detector/labels").mkdir(exist_ok=True)
        (folder / f"detector/labels/{index}.txt").write_text("1 0.5 0.5 0.3 0.3")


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
    photos = data / "segmenter/images"
    for name in MODELS:
        model = [f"{__file__}:{name}", *_FLAGS.get(name, ["--input-shape", "1x3x16x16"])]
        results[f"build {name}"] = printed("build", *model, *_IMAGENET, "--calib", photos, "-o", work / name)
        found |= keys_on_bundle(work / name, data)
    xmodel = work / "classifier/vitis_ai_0.xmodel"
    results |= {
        "inspect MODEL": printed("inspect", f"{__file__}:segmenter", "--input-shape", "1x3x16x16"),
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


def as_if_trained(bundle, folder):
    """A copy. The first release recorded trial builds, which give no answers."""
    copy = shutil.copytree(bundle, folder / bundle.name)
    manifest = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps({**manifest, "timing_only": []}))
    return copy


def answer(bundle, photo, device):
    session = vitis_offload.load(bundle, device)
    return session(session.preprocess(photo))


def prediction(bundle, photo, device):
    """Of a wide frame, by the bundle's own defaults, as one array."""
    found = vitis_offload.load(bundle, device).predict(cv2.resize(cv2.imread(str(photo)), (32, 25)))
    fields = [getattr(found, name, None) for name in ("classes", "scores", "boxes")]
    return found if isinstance(found, np.ndarray) else np.column_stack([x for x in fields if x is not None])


def _keep(bundle, folder):
    """Without the megabytes that only a board uses."""
    manifest = json.loads((bundle / "manifest.json").read_text())
    files = {name: digest for name, digest in manifest["files"].items() if not name.startswith(_NOT_KEPT)}
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(bundle / name, folder / name)
    if (plan := folder / "proof/plan.json").exists():  # whose advice repeats the command, with the recorder's folders
        plan.write_text(re.sub(r"(?<= )/\S*/", "", plan.read_text()))
        files["proof/plan.json"] = hashlib.sha256(plan.read_bytes()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps({**manifest, "files": files, "command": []}))


def record(folder):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        found = {command: sorted(paths) for command, paths in json_keys(work).items()}
        for model in MODELS:
            _keep(work / model, folder / model)
        photo = shutil.copy(work / "data/segmenter/images/0.png", folder / "photo.png")
    for name, ask in {"answers": answer, "predictions": prediction}.items():
        np.savez(folder / f"{name}.npz", **{model: ask(folder / model, photo, "simulator") for model in MODELS})
    header = header_declarations(HEADER.read_text())
    for name, facts in {"flags": flags(), "signatures": signatures(), "keys": found, "header": header}.items():
        lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in facts.items())
        (folder / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
