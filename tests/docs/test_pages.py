"""Every link leads somewhere, every command is one that `offload` takes, and the guide stays short."""

import ast
import re

import pytest
from manual import DOCS, PAGES, PROJECT, anchors, blocks, links, offload_commands, prose, read

from vitis_offload.cli.arguments import parser

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
(COMMANDS,) = (action.choices for action in parser()._actions if action.dest != "help" and action.choices)


def flags_of(command):
    return {flag for action in command._actions for flag in action.option_strings}


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


@each_page
def test_links_lead_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_every_page_can_be_reached_from_the_readme():
    reached, waiting = set(), [PROJECT / "README.md"]
    while waiting:
        reached.add(page := waiting.pop())
        waiting += [path for path, _ in links(page) if path in PAGES and path not in reached]
    assert set(PAGES) - reached == set()


def test_the_pages_that_the_source_names_are_there():
    files = [
        *PROJECT.glob("vitis_offload/**/*.py"),
        *PROJECT.glob("vitis_offload/c/**/*.*"),
        *PROJECT.glob("scripts/*.py"),
    ]
    named = {name for file in files for name in re.findall(r"docs/[\w/-]+\.md", read(file))}
    assert named and {name for name in named if not (PROJECT / name).exists()} == set()


@each_page
def test_examples_parse(page):
    for block in blocks(page):
        if block.language in ("py", "python"):
            ast.parse(block.text)
        for words in offload_commands(block.text) if block.language in ("sh", "") else []:
            assert parser().parse_args(words).handler


def test_commands_are_found_in_a_script():
    script = "offload run a 'b c' # why\nssh root@board 'cd out && ./offload bench' < out.tar\nls -l"
    assert list(offload_commands(script)) == [["run", "a", "b c"], ["bench"]]


@each_page
def test_commands_and_scripts_in_sentences_exist(page):
    for span in spans(page):
        if named := re.match(r"(?:\./)?offload ([a-z]+)", span):
            assert set(re.findall(r"--[\w-]+", span)) <= flags_of(COMMANDS[named[1]]), span
    scripts = set(re.findall(r"(?<![\w/])(?:scripts|calibration|models)/[\w-]+(?:\.py)?", read(page)))
    assert {name for name in scripts if not name.endswith("/README") and not (PROJECT / name).exists()} == set()


@pytest.mark.parametrize("page", [x for x in PAGES if x.parent in (DOCS, DOCS / "reference")], ids=lambda x: x.name)
def test_flags_in_sentences_exist(page):
    known = flags_of(parser()).union(*map(flags_of, COMMANDS.values()), ["--page"])  # the last is scripts/sweep.py's
    assert {flag for span in spans(page) if span.startswith("--") for flag in re.findall(r"--[\w-]+", span)} <= known


def test_the_examples_in_help_parse():
    lines = [line for command in (parser(), *COMMANDS.values()) for line in command.epilog.splitlines()]
    examples = [words for line in lines if line.startswith(" ") for words in offload_commands(line)]
    assert len(examples) > len(COMMANDS) and all(parser().parse_args(words).handler for words in examples)


def test_the_guide_is_short():
    assert sum(len(read(page).split()) for page in DOCS.glob("*.md")) <= 10_000


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_first_pages_have_no_private_words(page):
    assert re.findall(r"(?i)\b(?:yardstick|twin|ramp|refit|crest)", read(page)) == []
