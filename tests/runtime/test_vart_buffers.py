"""VART gets the caller's own arrays wherever that is safe, and copies elsewhere."""

from types import SimpleNamespace

import numpy as np
import pytest

from vitis_offload.bundle.contents import Bundle
from vitis_offload.runtime import vm
from vitis_offload.runtime.board.runners import Runners
from vitis_offload.runtime.network import open_library

SHAPE = (1, 2, 2, 3)


class Negating:
    """It lists its tensors in another order than ours."""

    def __init__(self, batch):
        self.dims, self.seen = (batch, *SHAPE[1:]), []

    def get_input_tensors(self):
        return [SimpleNamespace(name=name, dims=self.dims) for name in "ba"]

    def get_output_tensors(self):
        return [SimpleNamespace(name=name, dims=self.dims) for name in "dc"]

    def execute_async(self, inputs, outputs):
        self.seen = [*inputs, *outputs]
        for x, y in zip(inputs, outputs):
            assert x.shape == y.shape == self.dims and x.flags.writeable and y.flags.c_contiguous
            y[...] = -x
        return 1, 0

    def wait(self, _):
        return 0


@pytest.mark.parametrize(("batch", "shared"), [(1, [True, False, True, False]), (3, [False] * 4)])
def test_only_what_cannot_be_shared_is_copied(batch, shared):
    a, b, c, d = (SimpleNamespace(name=name, shape=SHAPE) for name in "abcd")
    runner = Negating(batch)
    owner = SimpleNamespace(_runner=lambda _: runner, _protected=lambda work, _: work())
    run = Runners.open(owner, SimpleNamespace(name="one", inputs=[a, b], outputs=[c, d]))
    read_only = np.frombuffer(bytes(range(12)), np.int8).reshape(SHAPE)
    lent = np.frombuffer(bytearray(12), np.int8).reshape(SHAPE)
    arrays = [read_only + 20, read_only, np.zeros(SHAPE, np.int8), lent]
    run(arrays)
    np.testing.assert_equal(arrays[2:], [-arrays[0], -arrays[1]])
    assert [any(np.shares_memory(array, seen) for seen in runner.seen) for array in arrays] == shared


def test_what_the_vm_lends_stays_a_calls_own_for_as_long_as_it_is_held(segmenter):
    """So VART may write its outputs there, though a call that was given up may still be writing."""
    bundle, held = Bundle(segmenter.path), []
    run = vm.Vm(open_library(bundle), {"vitis_ai_0": lambda arrays: held.append(arrays[-1])}).run
    for _ in range(3):
        run([np.zeros(bundle.manifest.inputs[0].shape, np.float32)])
    assert all(map(vm.holds_its_memory, held)) and len({array.ctypes.data for array in held}) == 3
