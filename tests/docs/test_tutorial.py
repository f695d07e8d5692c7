"""The README's and the tutorial's commands, run as written on a trained model, print what the pages show."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
import urllib.request
from importlib.util import find_spec
from pathlib import Path

import pytest
from manual import blocks, offload_commands, read
from support import command, need, offload

_FIGURE = re.compile(r"\d+(?:\.\d+)?")
_CHANGES_EACH_TIME = re.compile(r":\d+/\?token=\S+")


def pattern(shown):
    """The words must be the same. Figures differ a little between CPUs, and a line of dots stands for any lines."""
    lines = [
        r"(?:.*\n)*" if line == "..." else _FIGURE.pattern.join(map(re.escape, _FIGURE.split(line))) + r"\n"
        for line in evened(shown).splitlines()
    ]
    return "".join(lines)


def evened(text):
    return "".join(" ".join(line.split()) + "\n" for line in _CHANGES_EACH_TIME.sub("", text).splitlines())


def watched(script, folder, env):
    """Its first line, once the page that it serves has an answer."""
    with subprocess.Popen(
        shlex.split(script), cwd=folder, env=os.environ | env, stdout=subprocess.PIPE, text=True
    ) as run:
        try:
            line = run.stdout.readline()
            results = line.split()[-1].replace("/?", "/results.json?")
            fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            while (answer := json.load(fetch(results, timeout=60)))["frame"] is None:
                time.sleep(0.2)
            assert answer["top5"]
        finally:
            run.terminate()
    return line


def test_only_figures_and_dots_are_free():
    shown = pattern("Accuracy  good: 95%\n...\n")
    assert re.fullmatch(shown, evened("Accuracy good: 93.5%\nmore\n"))
    assert not re.fullmatch(shown, evened("Accuracy fair: 95%\n"))


def test_the_demo_is_the_readmes_first_result():
    first = [words for block in blocks("README.md") if block.language == "sh" for words in offload_commands(block.text)]
    demo = [[word for word in words if word != "$@"] for words in offload_commands(read("scripts/demo"))]
    assert len(demo) == 3 and demo == first[:3]


def test_samples_replace_nothing(tmp_path):
    need(find_spec("skimage"), "scikit-image, from the test extra")
    offload("samples", cwd=tmp_path)
    assert len({path.read_bytes() for path in tmp_path.glob("samples/photos/*")}) == 32
    (tmp_path / "samples/cat.jpg").write_text("mine")
    assert "is there already" in offload("samples", cwd=tmp_path, status=2).stderr
    assert (tmp_path / "samples/cat.jpg").read_text() == "mine"


@pytest.mark.slow
def test_the_first_result_and_the_tutorial(tmp_path):
    need(find_spec("skimage"), "scikit-image, from the test extra")
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed, compared = "", 0
    for block in blocks("README.md") + blocks("docs/tutorial.md"):
        if block.remark.startswith("not run"):
            continue
        if block.language == "text":
            assert re.fullmatch(pattern(block.text), evened(printed)), printed
            compared += 1
        elif block.remark == "until Ctrl-C":
            printed = watched(block.text, tmp_path, env)
        else:
            program = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}[block.language]
            printed = command([*program, block.text], cwd=tmp_path, env=env).stdout
    assert compared >= 5
