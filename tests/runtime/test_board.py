"""The commands on the DPU: on the played board, and on the emulated processor for the whole way."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request

import cv2
import numpy as np
import pytest
from boards import Board, emulated
from support import PROJECT, STAND_IN, command, offload, offload_json, program

import vitis_offload
from vitis_offload.bundle import packing
from vitis_offload.bundle.contents import Bundle
from vitis_offload.media import images
from vitis_offload.pipeline.writing import board_runtime


@pytest.fixture
def played(tmp_path):
    with Board(tmp_path / "board") as board:
        yield board


def test_check_passes_and_says_that_it_is_not_hardware(played, three_subgraphs):
    result = offload_json("check", three_subgraphs.path, env=played.env)
    assert result["passed"] and (result["device"], result["hardware"]) == ("dpu", False)
    assert "not a Zynq" in result["stand_in"]


@pytest.mark.parametrize("found_by", ["xdputil", "VART's abort"])
def test_a_wrong_fingerprint(played, segmenter, found_by):
    other = "0x101000016010407"
    played.tool("show_dpu", "")
    if found_by == "xdputil":
        played.tool("xdputil", f"""echo '{{"kernels": [{{"fingerprint":"{other}"}}]}}'""")
    else:
        played.fingerprint = int(other, 16)
    message = played.refusal("bench", segmenter.path)
    assert "argmax on save: yes against no" in message and f"offload build MODEL --target {other}" in message


def test_a_dpu_that_times_out_stops_the_bench(played, three_subgraphs):
    played.learn_names(three_subgraphs)
    played.faults = "timeout:vitis_ai_1"
    result = played.offload("bench", three_subgraphs.path, status=2)
    assert "The DPU timed out" in result.stderr and not result.stdout


def test_check_names_a_tensor_that_goes_wrong_after_the_proof(played, three_subgraphs):
    played.offload("check", three_subgraphs.path)
    played.learn_names(three_subgraphs)
    played.faults = "unsteady:vitis_ai_1"
    played.runs.clear()
    said = played.refusal("check", three_subgraphs.path, "--runs", 20)
    assert re.search(r"tensor vitis_ai_1_output_\d differs in 1 of 13824 bytes on run", said)


def test_missing_vart(segmenter):
    assert "VART is missing" in offload("bench", segmenter.path, "--device", "dpu", status=2).stderr


def test_damaged_bundles(played, segmenter, copy):
    folder = copy(segmenter)
    (folder / "vitis_ai_0.xmodel").write_bytes((folder / "vitis_ai_0.xmodel").read_bytes()[:-100])
    assert "vitis_ai_0.xmodel is truncated or damaged" in played.refusal("bench", folder)
    (folder / "golden.npz").unlink()
    assert "golden.npz is missing" in played.refusal("check", folder)


def test_two_cores_that_sleep(played, segmenter):
    """The sleep sets floors that no load on this machine can move; scripts/board_timing checks the rest."""
    played.job_seconds = 0.01
    result = offload_json("bench", segmenter.path, "--repeat", 7, env=played.env)
    measured = result["measured"]
    assert (measured["threads"], measured["repeat"]) == (2, 7)
    assert measured["latency_ms"]["min"] >= 10 and measured["split_ms"]["dpu"] >= 10 and 0 < measured["fps"] <= 200
    assert sum(measured["split_ms"].values()) == pytest.approx(measured["latency_ms"]["mean"])
    assert not set(result["estimate"]) & set(measured)


def test_without_the_wheels_the_bundle_works_here_and_can_be_finished(tmp_path):
    folder, offline = tmp_path / "out", {"OFFLOAD_CACHE": str(tmp_path / "cache"), "PIP_NO_INDEX": "1"}
    built = offload(
        "build", f"{PROJECT}/models/pointnet.py:pointnet", "--input-shape", "1x3x32", "-o", folder, env=offline
    )
    assert f"offload finish {folder}" in built.stderr
    assert offload_json("check", folder, "--device", "simulator")["passed"]
    offload("finish", folder)
    assert Bundle(folder).has("runtime/libtvm_runtime.so")


def test_the_pinned_runtime_is_the_installed_compilers():
    pins = (PROJECT / "pyproject.toml").read_text()
    assert all(f'"{wheel.requirement}"' in pins for wheel in board_runtime.WHEELS if "tvm" in wheel.requirement)


@pytest.fixture(scope="module")
def board():
    return emulated()


def copied_to_board(bundle, copy):
    folder = copy(bundle, "my 'new' \"bundle\" $HOME")
    packing.pack(Bundle(folder), folder.parent / "packed.tar")
    shutil.rmtree(folder)
    command(["tar", "-xmf", "packed.tar"], cwd=folder.parent)
    return folder


@pytest.mark.slow
def test_the_emulated_board_is_old_and_bare(board):
    script = (
        "import importlib.util as u, numpy, platform as p; print(p.machine(), p.python_version(), numpy.__version__, "
        "*map(u.find_spec, ['tvm', 'torch']))"
    )
    assert command(["python3", "-c", script], env=board).stdout.split() == [
        "aarch64",
        "3.9.2",
        "1.21.6",
        "None",
        "None",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["segmenter", "three_subgraphs"])
def test_on_the_emulated_board(board, name, request, copy):
    built = request.getfixturevalue(name)
    folder, session = copied_to_board(built, copy), vitis_offload.load(built)
    x = session.bundle.golden("inputs", 1)[0][..., ::-1]
    np.save(folder / "x.npy", x)
    assert "stood in for by the instruction simulator" in command(["./offload", "check"], env=board, cwd=folder).stdout
    command(["./offload", "run", "x.npy", "-o", "y.npz"], env=board, cwd=folder)
    np.testing.assert_allclose(*np.load(folder / "y.npz").values(), session.run_flat([x])[0], atol=1e-5)
    for threads in (1, 3):
        result = json.loads(
            command(["./offload", "bench", "--threads", threads, "--json"], env=board, cwd=folder).stdout
        )
        assert result["check"]["passed"] and result["measured"]["threads"] == threads and result["stand_in"]


@pytest.mark.slow
def test_images_scripts_and_missing_parts_on_the_emulated_board(board, segmenter, photos, copy):
    folder, photo = copied_to_board(segmenter, copy), photos / "photo0.png"
    command(["./offload", "run", photo], env=board, cwd=folder)
    assert images.read_image(folder / "photo0_mask.png").shape == (40, 56, 3)
    script = (
        "import vitis_offload as v; m = v.load('.'); print(m.device.name, "
        f"m(m.preprocess({str(photo)!r}))['out'].sum())"
    )
    device, total = command(["python3", "-c", script], env=board, cwd=folder).stdout.split()
    session = vitis_offload.load(segmenter)
    assert device == "dpu" and float(total) == pytest.approx(session(session.preprocess(photo))["out"].sum(), rel=1e-3)
    bare = {**board, "PYTHONPATH": ""}
    assert "VART is missing" in command(["./offload", "bench"], 2, bare, cwd=folder).stderr
    assert "Check passed" in command(["./offload", "check", "--device", "simulator"], env=bare, cwd=folder).stdout
    assert "1 subgraph" in command(["./offload", "inspect"], env=bare, cwd=folder).stdout
    assert "on the host" in command(["./offload", "build", "resnet18"], 2, bare, cwd=folder).stderr


@pytest.mark.slow
def test_varts_abort_is_caught_on_the_emulated_board(board, segmenter, copy):
    env = {**board, "STAND_IN_TIMES_OUT": "vitis_ai_0"}
    assert "The DPU timed out" in command(["./offload", "check"], 2, env, cwd=copied_to_board(segmenter, copy)).stderr


@pytest.mark.slow
def test_an_old_tvm_on_the_board_is_left_alone(board, segmenter, copy, tmp_path):
    """As PyXIR's users have it."""
    (tmp_path / "old/tvm").mkdir(parents=True)
    (tmp_path / "old/tvm/__init__.py").write_text("__version__ = '0.8.0'")
    folder, env = copied_to_board(segmenter, copy), {**board, "PYTHONPATH": f"{STAND_IN}:{tmp_path / 'old'}"}
    assert "Check passed" in command(["./offload", "check"], env=env, cwd=folder).stdout


@pytest.fixture
def ssh(board, tmp_path):
    """An sshd on loopback whose sessions land on the emulated board, and an `ssh` that knows it as `board`."""
    sshd, client = program("sshd", "openssh-server"), program("ssh", "openssh-client")
    for key in ("host", "user"):
        command(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "home").mkdir()
    settings = " ".join(f"{key}={value}" for key, value in {**board, "HOME": tmp_path / "home"}.items())
    (tmp_path / "sshd.conf").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nAuthorizedKeysFile "
        f"{tmp_path}/user.pub\nPidFile none\nStrictModes no\n"
        f'PasswordAuthentication no\nUsePAM yes\nForceCommand env {settings} sh -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    options = (
        f"-F none -i {tmp_path}/user -p {port} -o HostName=127.0.0.1 -o BatchMode=yes -o StrictHostKeyChecking=no -o "
        "UserKnownHostsFile=/dev/null"
    )
    (tmp_path / "ssh").write_text(f'#!/bin/sh\nexec {client} {options} "$@"\n')
    (tmp_path / "ssh").chmod(0o755)
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    with subprocess.Popen([sshd, "-D", "-f", tmp_path / "sshd.conf"]) as server:
        for _ in range(100):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        server.terminate()


@pytest.mark.slow
def test_host_copies_and_runs_through_ssh(ssh, segmenter, copy, tmp_path):
    folder = copied_to_board(segmenter, copy)
    result = offload_json("bench", folder, "--host", "board", "--threads", 3, env=ssh)
    assert result["device"] == "dpu" and result["measured"]["threads"] == 3
    assert not list((tmp_path / "home").glob("offload-*"))
    assert "ssh could not run" in offload("bench", folder, "--host", "no-such-user@board", env=ssh, status=2).stderr


@pytest.mark.slow
def test_host_brings_the_live_page_through_ssh(ssh, segmenter, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "it's.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (48, 32))
    for level in (0, 200):
        writer.write(np.full((32, 48, 3), level, np.uint8))
    writer.release()
    (tmp_path / "browser").write_text(f"#!/bin/sh\ncd {tmp_path} && echo $1 > part && mv part link")
    (tmp_path / "browser").chmod(0o755)
    words = ["run", segmenter.path, tmp_path / "it's.avi", "--serve", "--host", "board", "-o", "out.avi"]
    env, deadline = {**os.environ, **ssh, "BROWSER": str(tmp_path / "browser")}, time.monotonic() + 600

    def until(condition):
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    def fetched(path):
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(link.replace("/?", f"/{path}?")).read()

    with subprocess.Popen([sys.executable, "-m", "vitis_offload", *words], env=env, stdout=subprocess.PIPE) as run:
        try:
            link = run.stdout.readline().decode().split()[-1]
            until(lambda: json.loads(fetched("status.json"))["state"] == "ended" and (tmp_path / "link").exists())
            assert (tmp_path / "link").read_text().strip() == link and b"<script>" in fetched("")
            assert "stood in for" in json.loads(fetched("status.json"))["device"]
            assert cv2.imdecode(np.frombuffer(fetched("snapshot.jpg"), np.uint8), 1).shape == (32, 48, 3)
        finally:
            run.terminate()
    until(lambda: not list((tmp_path / "home").glob("offload-*")))  # which is removed once the run there has ended
    assert cv2.VideoCapture(str(tmp_path / "home/out.avi")).get(cv2.CAP_PROP_FRAME_COUNT) == 2
