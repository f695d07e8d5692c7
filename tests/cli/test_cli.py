"""The commands as a user runs them."""

import json
import shlex
import sys
import zipfile

import numpy as np
import pytest
from support import PROJECT, command, offload, offload_json

from vitis_offload.bundle.contents import Bundle
from vitis_offload.cli.console import Pace

MODEL = """
import warnings
from torch import nn

def net():
    print("chatter from the model")
    warnings.warn("a dependency's warning")
    return nn.Sequential(nn.Conv2d(3, 32, 5), nn.Softmax(1), nn.Conv2d(32, 32, 3))
"""


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    (folder / "my net.py").write_text(MODEL)
    result = offload(
        "build", "my net.py:net", "--input-shape", "1x3x20x24", "--mean", "0.5", "--bgr", "--json", cwd=folder
    )
    return folder / "build" / "net", result


def test_build_prints_only_json_and_nothing_from_dependencies(trial):
    folder, result = trial
    assert len(json.loads(result.stdout)["subgraphs"]) == 2
    assert all(
        line.endswith(("...", "%", " left")) or line.startswith("warning: Th") for line in result.stderr.splitlines()
    )
    assert "\x1b" not in result.stderr
    manifest = Bundle(folder).manifest
    assert manifest.preprocessing.bgr and manifest.preprocessing.mean == (0.5,)
    assert shlex.join(manifest.command) == "build 'my net.py:net' --input-shape 1x3x20x24 --mean 0.5 --bgr"


@pytest.mark.parametrize(
    "words", [["inspect"], ["inspect", "--ir"], ["check", "--device=simulator"], ["bench", "--device=simulator"]]
)
def test_every_command_says_that_it_is_a_trial(trial, words):
    result = offload(*words, cwd=trial[0])
    assert "timing only" in result.stdout + result.stderr


def test_inspect(trial, tmp_path):
    folder = trial[0]
    short, text, ir = (offload("inspect", folder, *flags).stdout for flags in ([], ["--verbose"], ["--ir"]))
    assert "the DPU has no engine for softmax" in short and "Layers by" not in short and "yardstick" not in short
    assert "the DPU has no engine for softmax" in text and "Layers by the error" in text and "yardstick" in text
    assert [line for line in ir.splitlines() if line.startswith("#")] == [
        f'# mod["{name}"]' for name in ("main", "vitis_ai_0", "vitis_ai_1")
    ]
    report = offload_json("inspect", folder, "--trace", tmp_path / "trace.json")
    for subgraph in report["subgraphs"]:
        assert sum(layer["cycles"] for layer in subgraph["layers"]) == pytest.approx(
            subgraph["yardstick_cycles"], abs=2
        )
    spans = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert max(span["ts"] + span["dur"] for span in spans) == pytest.approx(
        1000 * report["estimate"]["dpu_ms"], rel=0.01
    )


def test_inspect_takes_a_model(trial):
    report = offload_json("inspect", "my net.py:net", "--input-shape", "1x3x20x24", cwd=trial[0].parents[1])
    assert len(report["subgraphs"]) == 2 and [(op["op"], op["path"]) for op in report["cpu_ops"]] == [
        ("nn.softmax", "1")
    ]


def test_run_and_bench_on_a_host(segmenter, photos, tmp_path):
    for device in ("auto", "simulator"):
        result = offload_json(
            "run",
            segmenter.path,
            photos / "photo0.png",
            photos / "photo1.png",
            "--device",
            device,
            "-o",
            tmp_path / device,
        )
        assert [entry["mask"] for entry in result["results"]] == [
            str(tmp_path / f"photo{index}_mask.png") for index in range(2)
        ]
    reference, simulated = (np.load(tmp_path / device)["out"] for device in ("auto", "simulator"))
    assert reference.shape == (2, 4, 32, 48) and np.array_equal(reference, simulated)
    result = offload_json("bench", segmenter.path)
    assert result["estimate"]["cautious_dpu_ms"] == pytest.approx(segmenter.report["estimate"]["cautious_dpu_ms"])
    assert result["device"] == "reference" and not result["hardware"]
    assert "latency_ms" not in result["measured"] and min(result["measured"]["split_ms"].values()) > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["build", "resnet18", "--target", "zcu105"], "Unknown target"),
        (["build", "resnet18", "--calib", "empty"], "no images in empty"),
        (["build", "resnet18", "--weights", "gone.pt"], "no weights file"),
        (["build", "resnet18", "--std", "0"], "std must be above 0"),
        (["build", "resnet18", "--input-shape", "1x3xa"], "is not a shape"),
        (["build", "resnet18", "--input-shape", "1x3x90000x90000"], "the limit is"),
        (["bench"], "not a bundle"),
        (["inspect", "./empty"], "not a bundle"),
        (["selftest"], "no self-test bundle"),
    ],
)
def test_mistakes(words, message, tmp_path):
    (tmp_path / "empty").mkdir()
    result = offload(*words, cwd=tmp_path, status=2)
    assert message in result.stderr and not result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["empty"]


def test_help_has_examples_and_imports_nothing_slow():
    result = command([sys.executable, "-X", "importtime", "-m", "vitis_offload", "--help"])
    assert "offload build deeplabv3" in result.stdout
    assert not {"numpy", "torch", "tvm"} & {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_the_time_left_is_told_only_at_a_steady_pace():
    def told(share_done, seconds):
        pace = Pace()
        return [pace.time_left(at, share_done(at)) for at in range(1, seconds + 1)]

    steady = told(lambda at: at / 240, 225)
    assert (steady[20], steady[59], steady[-1]) == ("", "about 3 min left", "about 20 s left")
    assert not any(told(lambda at: 0.001 if at < 40 else (at - 39) / 80, 70))  # a slow first layer
    assert not any(told(lambda at: 0.5 + at / 1000, 60))


def test_running_imports_no_compiler(classifier, photos):
    code = "import sys, vitis_offload as v; v.load(sys.argv[1]).predict(sys.argv[2]); print(*sys.modules)"
    imported = command([sys.executable, "-c", code, classifier.path, min(photos.iterdir())]).stdout.split()
    assert "vitis_offload.pipeline.host_devices" in imported and not {"torch", "tvm"} & set(imported)


def test_models():
    listed = offload_json("models")
    assert (len(listed["classifiers"]), len(listed["segmenters"])) == (80, 6)


@pytest.mark.slow
def test_the_wheel_works_in_a_clean_venv(tmp_path):
    source = tmp_path / "source"
    command(
        ["sh", "-c", 'mkdir "$1" && cp -r vitis_offload pyproject.toml README.md LICENSE "$1"', "-", source],
        cwd=PROJECT,
    )
    command([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source])
    (wheel,) = tmp_path.glob("*.whl")
    assert {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == {
        "vitis_offload"
    }
    venv = tmp_path / "venv"
    try:
        command([sys.executable, "-m", "venv", venv])
        command([venv / "bin" / "pip", "install", "--quiet", "--no-compile", wheel])
        command([venv / "bin" / "offload", "build", f"{PROJECT}/models/unet.py:unet", "-o", "out"], cwd=tmp_path)
        result = json.loads(command([venv / "bin" / "offload", "bench", "out", "--json"], cwd=tmp_path).stdout)
    finally:
        command(["rm", "-rf", venv])  # several gigabytes
    assert result["check"]["subgraphs"] == ["vitis_ai_0"] and result["estimate"]["yardstick_cycles"] > 0
