"""The self-test: written here, run on the stand-in, and read back from its one file."""

import json
import os
import sys

import pytest
from boards import Board
from interface import printed
from support import STAND_IN, command, offload

from vitis_offload.bundle.contents import Bundle
from vitis_offload.dpu import timing
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.ruler import CAUTIOUS, YARDSTICK
from vitis_offload.ops.feature_cases import SUM_BITS, sum_case
from vitis_offload.runtime.board import stalls
from vitis_offload.selftest import by_hand, reading

TARGET = resolve_target("ultra96")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return printed("selftest", "--target", "ultra96", "-o", tmp_path_factory.mktemp("selftest") / "test")


def run(written, folder, status=0, skip=(), **env):
    """Returns what it printed, and the file that it left."""
    words = [sys.executable, f"{written['bundle']}/offload", "selftest", *(f"--skip={name}" for name in skip)]
    text = command(words, status, {"PYTHONPATH": str(STAND_IN), "XLNX_DPU_TIMEOUT": "100", **env}, cwd=folder).stdout
    return text, folder / "selftest-result.json"


@pytest.mark.parametrize("ruler", ["yardstick", "cautious"])
def test_the_probes_tell_the_rulers_apart(written, tmp_path, ruler):
    text, file = run(written, tmp_path, skip=written["programs"][1:], STAND_IN_RULER=ruler)
    read = printed("selftest", file)
    assert f"within 15% of the {ruler} ruler" in text and "the stand-in's" in text
    assert (read["timing"]["fits"], read["timing"]["method"]) == (ruler, "the DPU's cycle counter")
    assert [reading["nearer"] for reading in read["timing"]["readings"]] == [ruler] * (len(written["probes"]) - 1)
    assert (read["fingerprint"], read["counters_count"]) == (hex(TARGET.fingerprint), stalls.EVERY)

    for probe in read["probes"]:  # as on a board whose VART prints no counters, and takes 0.25 ms for a call
        probe.update(counters=None, seconds=0.25e-3 + TARGET.milliseconds(probe["ruler_cycles"][ruler]) / 1000)
    found = reading.timing(read)
    assert (found["fits"], found["method"]) == (ruler, "the time of a call, at 200 MHz")
    read["probes"][1]["seconds"] *= 3
    assert "Neither ruler fits" in reading.verdict(read, reading.timing(read))


def test_each_constant_in_which_the_rulers_differ_moves_a_probe(written):
    bundle = Bundle(written["bundle"])
    probes = [bundle.program(spec).instructions for spec in bundle.manifest.subgraphs if spec.name in written["probes"]]
    before = [timing.timeline(code, TARGET, YARDSTICK).cycles for code in probes]
    for name in YARDSTICK._fields[1:]:
        if (value := getattr(CAUTIOUS, name)) != getattr(YARDSTICK, name):
            after = (timing.timeline(code, TARGET, YARDSTICK._replace(**{name: value})).cycles for code in probes[1:])
            assert any(abs(new / old - 1) > 0.25 for new, old in zip(after, before[1:])), name


def test_it_survives_a_hang_and_keeps_its_counters(written, tmp_path):
    text, file = run(written, tmp_path, 1, written["probes"], STAND_IN_FAULT="timeout:conv_deep")
    (failed,) = (entry for entry in json.loads(file.read_text())["programs"] if entry["result"] != "pass")
    assert (failed["name"], failed["result"]) == ("conv_deep", "hang")
    assert failed["counters"]["CSTART"] == failed["counters"]["CEND"] + 1
    for said in (text, offload("selftest", file, status=1).stdout):
        assert "conv: stopped inside instruction" in said and "CSTART" in said


@pytest.mark.parametrize("fault", ["stays-hung,timeout:add", "freeze:add"])
def test_it_goes_on_after_a_reboot(written, tmp_path, fault):
    board, tried = Board(tmp_path / "board"), ["conv", "add", "multiply"]
    others = [name for name in (*written["programs"], *written["probes"]) if name not in tried]
    env = {**board.env, "STAND_IN_FAULT": fault, "STAND_IN_LOG": str(tmp_path / "runs")}
    words = [sys.executable, f"{written['bundle']}/offload", "selftest", *(f"--skip={name}" for name in others)]
    if "freeze" in fault:  # the test's own process must go down too
        killer = "import os, sys; os._exit = lambda _: os.killpg(0, 9) if _ == 137 else exit(_)"
        script = f"from os import _exit as exit; {killer}; sys.argv.pop(0); import runpy; runpy.run_path(sys.argv[0])"
        command([sys.executable, "-c", script, *words[1:]], -9, env, cwd=tmp_path, start_new_session=True)
    else:
        assert "stopped answering after add. Reboot" in command(words, 1, env, cwd=tmp_path).stdout
        assert "still hung from an earlier run" in command(words, 2, env, cwd=tmp_path).stderr
    board.reboot()
    (tmp_path / "runs").unlink()
    assert "Board report" in command(words, 1, env, cwd=tmp_path).stdout
    results = {x["name"]: x["result"] for x in json.loads((tmp_path / "selftest-result.json").read_text())["programs"]}
    assert [results[name] for name in tried] == ["pass", "hang", "pass"]
    assert "add" not in (tmp_path / "runs").read_text().split() and not list((board.root / "state").iterdir())


def test_a_hostile_dpu_fails_only_the_programs_that_look_for_its_faults(written, tmp_path):
    _, file = run(written, tmp_path, 1, written["probes"], STAND_IN_FAULT="overlap,narrow-accumulator,narrow-tokens")
    results = {entry["name"]: entry["result"] for entry in json.loads(file.read_text())["programs"]}
    failed = {name for name, result in results.items() if result != "pass" and not name.startswith("tuned_")}
    assert failed == {*by_hand.neighbours(TARGET), *map(sum_case, SUM_BITS), "many_tokens"}
    assert list(results)[-1] == "many_tokens" and results["many_tokens"] == "hang"


def test_it_stops_when_the_dpu_does(written, tmp_path):
    assert "stopped answering after conv" in run(written, tmp_path, 1, STAND_IN_FAULT="timeout")[0]


@pytest.mark.slow
def test_a_hang_that_vart_never_reports(written, tmp_path):
    others = [*written["programs"][2:], *written["probes"]]
    _, file = run(written, tmp_path, 1, others, STAND_IN_FAULT="hang:conv_strided")
    assert [entry["result"] for entry in json.loads(file.read_text())["programs"][:2]] == ["pass", "hang"]


def test_host_brings_the_file_back(written, tmp_path):
    (tmp_path / "ssh").write_text(f'#!/bin/sh\necho Welcome; PYTHONPATH={STAND_IN} HOME={tmp_path} exec sh -c "$2"\n')
    (tmp_path / "ssh").chmod(0o755)
    skipped = [f"--skip={name}" for name in (*written["programs"][1:], *written["probes"])]
    path = f"{tmp_path}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    offload("selftest", written["bundle"], "--host", "board", *skipped, env={"PATH": path}, cwd=tmp_path)
    assert printed("selftest", tmp_path / "selftest-result.json")["programs"][0]["result"] == "pass"


def test_its_result_replaces_no_file_but_an_earlier_result(written, tmp_path):
    (tmp_path / "selftest-result.json").write_text("{}")
    for _ in range(2):
        text, file = run(written, tmp_path, skip=[*written["programs"][1:], *written["probes"]])
        assert "Wrote selftest-result2.json" in text and file.read_text() == "{}"
    for name, why in ((f"{written['bundle']}/manifest.json", "also an input"), (tmp_path / "a.onnx", "another kind")):
        assert why in offload("selftest", written["bundle"], "--result", name, status=2).stderr


@pytest.mark.parametrize("text", ["", "[]", '{"passed": true}'])
def test_another_file_is_refused(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    assert "a.json is damaged" in offload("selftest", tmp_path / "a.json", status=2).stderr


def test_a_long_name_stands_apart_from_its_description():
    entry = {"result": "pass", "name": "misc_write_after_write", "tests": "an ELEW", "detail": ""}
    assert reading.line(entry).split() == ["PASS", "misc_write_after_write", "an", "ELEW"]
