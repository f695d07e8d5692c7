"""The Markdown pages, taken apart."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

PROJECT = Path(__file__).parents[2]
DOCS = PROJECT / "docs"
PAGES = sorted([*PROJECT.glob("*.md"), *DOCS.rglob("*.md"), *PROJECT.glob("[a-z]*/README.md")])
_FENCED = re.compile(r"^(?:<!-- (.*) -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


class Block(NamedTuple):
    remark: str  # from a comment on the line before
    language: str
    text: str


def read(name):
    return (PROJECT / name).read_text(encoding="utf-8")


def blocks(page):
    return [Block(*found) for found in _FENCED.findall(read(page))]


def prose(page):
    return _FENCED.sub("", read(page))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each link into the project, as a path and an anchor."""
    targets = [target.partition("#") for target in re.findall(r"\]\((?!https?:)([^)]*)\)", prose(page))]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def section(page, heading):
    return re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", prose(page), re.MULTILINE | re.DOTALL)[1]


def first_column(page, heading):
    """What the section's tables have in backticks there, below their headings."""
    cells = re.findall(r"^\| ((?:\\\||[^|])*)\|.*\n(?!\|-)", section(page, heading), re.MULTILINE)
    return [name for cell in cells for name in re.findall(r"`([^`]*)`", cell)]


def offload_commands(text):
    """The arguments of each call of `offload` in a script, also inside the quotes of an ssh command."""
    for line in text.replace("\\\n", "").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars="&|;<>")
        lexer.whitespace_split = True
        words = list(lexer)
        for at, word in enumerate(words):
            if Path(word).name == "offload":
                ends = [end for end in range(at, len(words)) if words[end][:1] in "&|;<>"]
                yield words[at + 1 : min(ends, default=None)]
            elif words[0] == "ssh" and "offload " in word:
                yield from offload_commands(word)
