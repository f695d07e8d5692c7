"""The example application and the notebook, from one tar file, and the service that starts it."""

import configparser
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from boards import Board, emulated
from detectors import built
from interface import printed
from played.images import KRIA_PYNQ
from support import PROJECT, command, need

import vitis_offload
from vitis_offload.cli import main
from vitis_offload.runtime import machine

APP = PROJECT / "board/app.py"
SCENE = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (200, 90))


@pytest.fixture(autouse=True)
def folder(classifier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vitis_offload.cli.process.tune", lambda: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    shutil.copytree(built("yolov8"), "finder")
    shutil.copytree(classifier, "reader")
    writer = cv2.VideoWriter("in.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (160, 90))
    for left in range(3):
        writer.write(SCENE[:, left : left + 160].copy())
    writer.release()


def unpacked(*words):
    result = printed("pack", *words)
    command(["tar", "-xf", result["output"]])
    return Path(result["folder"]).resolve()


def without_the_project(board):
    """So that the script imports the archive's own package."""
    paths = [path for path in board.env["PYTHONPATH"].split(os.pathsep) if Path(path) != PROJECT]
    return {**board.env, "PYTHONPATH": os.pathsep.join(paths)}


def test_bundles_share_one_runtime_and_each_is_whole():
    alone, both = printed("pack", "finder"), printed("pack", "finder", "reader", APP, "-o", "demo.tar")
    assert both["bytes"] < alone["bytes"] + 3e6 and "cd demo && python3 ./app.py" in both["command"]
    with tarfile.open("demo.tar") as archive:
        assert sum(x.isfile() and x.name.endswith("/libtvm_runtime.so") for x in archive) == 1
    command(["tar", "-xf", "demo.tar"])
    for name in ("finder", "reader"):
        assert printed("check", f"demo/{name}", "--device", "simulator")["subgraphs"]
    assert "usage" in command([sys.executable, "demo/offload", "--help"]).stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["finder", "./finder"], "Two of these"),
        (["finder", "nowhere.py"], "no bundle or file"),
        ([str(APP)], "at least one bundle"),
        (["finder", "reader/offload"], "its own offload"),
        (["finder", "--service"], "none was given"),
        (["finder", str(APP), "--service", "-o", "a %n.tar"], "systemd does not take"),
    ],
)
def test_what_cannot_be_packed(words, message, capfd):
    assert main(["pack", *words]) == 2 and message in capfd.readouterr().err and not list(Path().glob("*.tar"))


@pytest.mark.slow
def test_the_application_runs_on_the_emulated_board():
    assert len(APP.read_text().splitlines()) < 25
    app = unpacked("finder", "reader", APP, "in.avi")
    lines = command(["python3", "app.py", "in.avi"], env=emulated(), cwd=app).stdout.splitlines()
    tracks = [line.split()[2] for line in lines]
    assert tracks[:2] == ["#1", "#2"] and len(set(tracks)) == len(tracks)
    found = next(vitis_offload.load("finder").stream("in.avi", track=True))[:1]
    (answer,) = vitis_offload.load("reader").predict(found.frame, regions=found, margin=0.1)
    assert lines[0].endswith(f" {found.names[0]}: {answer.names[0]}")


@pytest.mark.slow
def test_the_service_waits_for_the_dpu_and_two_bundles_share_its_cores(tmp_path):
    app = unpacked("finder", "reader", APP, "in.avi", "--service")
    with Board(tmp_path / "board", KRIA_PYNQ) as board:
        board.reboot()
        for name in ("finder", "reader"):
            board.learn_names(app / name)
        env = {**os.environ, **without_the_project(board)}
        with subprocess.Popen([app / "start", "in.avi"], env=env, stdout=subprocess.PIPE, text=True) as service:
            assert "Waiting for the DPU" in service.stdout.readline() and not board.starts
            board.load_overlay()
            lines = [line for line in service.stdout if " s  #" in line]
        assert not service.returncode and {core for _, core in board.runs[-len(lines) :]} == {0, 1}
    assert "".join(lines) == command([sys.executable, APP, "in.avi"]).stdout != ""


@pytest.mark.slow
def test_the_service_is_restarted_unless_the_dpu_is_hung(tmp_path):
    app, unit = unpacked("finder", "reader", APP, "in.avi", "--service"), configparser.ConfigParser()
    unit.read(app / "app.service")
    assert unit["Service"]["ExecStart"] == "/opt/app/start" and unit["Service"]["Restart"] == "on-failure"
    hung = int(unit["Service"]["RestartPreventExitStatus"])

    def started(source):
        env = {**os.environ, **without_the_project(board)}
        return subprocess.run([app / "start", source], env=env, capture_output=True, text=True, timeout=900)

    with Board(tmp_path / "board") as board:
        assert started("missing.avi").returncode not in (0, hung)
        board.faults = "timeout,stays-hung"
        for _ in ("as it hangs", "while it is hung"):
            assert (result := started("in.avi")).returncode == hung and "Reboot" in result.stderr


@pytest.mark.slow
def test_the_notebook_displays_pictures(tmp_path):
    """In IPython, on a played PYNQ whose overlay is loaded already."""
    need(machine.has_module("IPython"), "IPython, from the `test` extra")
    cv2.imwrite("photo.jpg", SCENE)
    demo = unpacked(Path("finder").rename("yolo"), "photo.jpg", PROJECT / "board/pynq.ipynb", "-o", "demo.tar")
    (demo / "pynq_dpu.py").write_text("def DpuOverlay(name): assert name == 'dpu.bit'")
    script = """
import json, pathlib
from IPython.core.interactiveshell import InteractiveShell
shell, pictures = InteractiveShell.instance(), []
shell.display_pub.publish = shell.displayhook.write_format_data = lambda data, *_, **__: pictures.append(list(data))
for cell in json.loads(pathlib.Path("pynq.ipynb").read_text())["cells"]:
    if cell["cell_type"] == "code":
        shell.run_cell("".join(cell["source"])).raise_error()
print("\\n" + json.dumps([shell.user_ns["model"].device.name, ["image/jpeg" in kinds for kinds in pictures]]))
"""
    with Board(tmp_path / "board", KRIA_PYNQ) as board:
        env = {**without_the_project(board), "IPYTHONDIR": str(tmp_path / "ipython")}
        said = command([sys.executable, "-c", script], env=env, cwd=demo).stdout
    assert json.loads(said.splitlines()[-1]) == ["dpu", [True] * 5]
