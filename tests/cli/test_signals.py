"""A signal ends a command in the same way wherever it arrives."""

import sys

import pytest
from support import command

PROGRAM = """
import signal, sys, tvm
from vitis_offload.cli import listing, main

signal.signal(signal.SIGINT, signal.default_int_handler)
listing.models = lambda *_: tvm.get_global_func("testing.apply")(lambda: signal.raise_signal(signal.{name}))
sys.exit(main(["models"]))
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_in_a_callback_of_tvms(name):
    assert command([sys.executable, "-c", PROGRAM.format(name=name)], 130).stderr == "offload: interrupted.\n"
