"""What the tests share: the test data, the command line, and small models."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.utils import _pytree as pytree

import vitis_offload
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.options import Options
from vitis_offload.progress import Progress

PROJECT = Path(__file__).parents[1]
DATA = Path(os.environ.get("OFFLOAD_TEST_DATA", PROJECT.parent / "shared"))
STAND_IN = PROJECT / "board" / "stand_in"
ZCU104 = resolve_target("zcu104")


def need(present, what):
    """Skip for a user who lacks something, but never in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def shared(*parts):
    need(DATA.joinpath(*parts).exists(), "the test data in ../shared, or OFFLOAD_TEST_DATA")
    return DATA.joinpath(*parts)


def program(name, package):
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    need(path, f"Debian's {package}")
    return path


def golden():
    return json.loads(shared("xmodels", "golden.json").read_text())


def command(words, status=0, env=None, **options):
    result = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, env={**os.environ, **(env or {})}, timeout=900, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result


def offload(*words, **options):
    return command([sys.executable, "-m", "vitis_offload", *words], **options)


def offload_json(*words, **options):
    return json.loads(offload(*words, "--json", **options).stdout)


def import_file(path):
    namespace = {"__name__": path.stem, "__file__": str(path)}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    return namespace


class Net(nn.Module):
    """`function` gets the layers, then the inputs."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def analyse(model, *shapes, target=ZCU104, **options):
    return Analysis(model, list(shapes), Options(target, **options), Progress())


def build_on_noise(model, shapes, output, samples=16, **options):
    calib = tuple(noise((samples, *shape[1:]), seed) for seed, shape in enumerate(shapes, 100))
    return vitis_offload.build(model, list(shapes), calib=calib, output=output, **options)


def both_outputs(model, bundle, shapes, device="simulator"):
    """PyTorch's outputs and the bundle's, flattened, for fresh noise."""
    inputs = [noise(shape, seed) for seed, shape in enumerate(shapes, 7)]
    with torch.no_grad():
        expected = pytree.tree_leaves(model.eval()(*map(torch.tensor, inputs)))
    return [y.numpy() for y in expected], pytree.tree_leaves(vitis_offload.load(bundle, device)(*inputs))


def built_case(model, shapes, folder, **options):
    """A shared case's bundle, and the original's outputs and the simulator's. It is a module, or an ONNX model."""
    if isinstance(model, nn.Module):
        built = build_on_noise(model, shapes, folder / "out", **options)
        return built, *both_outputs(model, built, shapes)
    onnx.save(model, folder / "model.onnx")
    built, x = build_on_noise(folder / "model.onnx", shapes, folder / "out", **options), noise(shapes[0], 7)
    expected = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {model.graph.input[0].name: x})
    return built, expected, [vitis_offload.load(built, "simulator")(x)]


def write_photos(folder, count, size=(40, 56)):
    """Smooth random pictures."""
    folder.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(count)
    paths = [folder / f"photo{index}.png" for index in range(count)]
    for path in paths:
        cv2.imwrite(str(path), cv2.resize(generator.integers(0, 256, (3, 4, 3), np.uint8), size[::-1]))
    return paths
