"""The manual's tables against the code that they describe."""

import inspect
import re

import pytest
from manual import PROJECT, first_column, read, section
from support import offload

import vitis_offload
from vitis_offload.bundle.contents import Bundle
from vitis_offload.choices import HEADS, PREPROCESSINGS, TASKS
from vitis_offload.cli.arguments import parser
from vitis_offload.report.text import grading
from vitis_offload.runtime.session import Session

COMMANDS, PYTHON = "docs/reference/commands.md", "docs/reference/python.md"


def test_every_command_has_a_row():
    (commands,) = (action.choices for action in parser()._actions if action.choices)
    assert {row.split()[0] for row in first_column(COMMANDS, "Commands")} == set(commands)


def test_every_variable_has_a_row():
    sources = [*PROJECT.glob("vitis_offload/**/*.py"), *PROJECT.glob("vitis_offload/c/src/**/*.cpp")]
    pattern = r'(?:environ\.get\(|environ\[|getenv\(|setting\()"(OFFLOAD_\w+)"'
    used = {name for source in sources for name in re.findall(pattern, read(source))}
    assert {row.partition("=")[0] for row in first_column(COMMANDS, "Variables")} == used


@pytest.mark.parametrize(
    "function",
    [vitis_offload.build, vitis_offload.partition, vitis_offload.load, Session.predict, Session.stream, Session.track],
    ids=lambda function: function.__name__,
)
def test_every_parameter_is_listed(function):
    listed = re.search(rf"^\| `(?:model\.)?{function.__name__}\((.*?)\)`", read(PYTHON), re.MULTILINE)[1]
    assert re.findall(r"\w+", listed) == [name for name in inspect.signature(function).parameters if name != "self"]


def test_every_task_head_and_preprocessing_has_a_row():
    assert set(first_column("docs/reference/tasks.md", "Tasks")) == set(TASKS)
    assert set(first_column("docs/reference/detection.md", "Heads")) == set(HEADS)
    assert set(re.findall(r"--preprocess (\w+)", section("docs/your-model.md", "Preprocessing"))) == set(PREPROCESSINGS)


def test_every_c_function_is_described():
    declared = set(re.findall(r"\b(offload_\w+)\(", read("vitis_offload/c/offload.h")))
    assert declared and declared - set(re.findall(r"offload_\w+", read("docs/reference/c-api.md"))) == set()


def test_what_is_called_good():
    rows = re.findall(r"^\| `(\w+)` \|.*?\| (\d+)%[^|]*\|[^|]*\|$", read("docs/reference/verdicts.md"), re.MULTILINE)
    assert {task: int(least) for task, least in rows} == grading.GOOD_MATCH


def test_the_version_is_one_everywhere(classifier):
    version = vitis_offload.__version__
    assert offload("--version").stdout == f"offload {version}\n" and Bundle(classifier.path).manifest.version == version
    assert re.findall(r"^## (\S+)", read("CHANGELOG.md"), re.MULTILINE)[0] == version
