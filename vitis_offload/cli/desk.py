"""Answers for the DPU in a C program that was built without VART. c/src/board/desk.cpp is the other end."""

from __future__ import annotations

import contextlib
import math
import signal
import socket
import sys

import numpy as np

from vitis_offload.bundle.contents import Bundle
from vitis_offload.device_choice import host_device
from vitis_offload.errors import OffloadError
from vitis_offload.runtime import machine
from vitis_offload.runtime.devices import call


def serve(folder: str) -> None:
    """A request is a subgraph's index and its inputs, and the answer is its outputs."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the C program decides when to stop
    if machine.is_zynq():
        sys.exit(
            "offload: this is a board, and the program was built for a desk. Build it again with -DOFFLOAD_VART=ON."
        )
    try:
        device = host_device(Bundle(folder))
    except OffloadError as error:
        sys.exit(f"offload: {error}")
    opened = [(device.open(subgraph), subgraph) for subgraph in device.bundle.manifest.subgraphs]
    print(f"offload: built without VART, so the DPU's answers come from {device.description}.", file=sys.stderr)
    with contextlib.suppress(ConnectionError), socket.socket(fileno=0) as peer, peer.makefile("rb") as requests:
        peer.sendall(b"\1")
        while index := requests.read(4):
            handler, subgraph = opened[int.from_bytes(index, sys.byteorder)]
            inputs = [
                np.frombuffer(requests.read(math.prod(p.shape)), np.int8).reshape(p.shape) for p in subgraph.inputs
            ]
            peer.sendall(b"".join(y.tobytes() for y in call(handler, subgraph, inputs)))
