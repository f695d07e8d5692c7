"""What a viewer of --serve costs a stream that runs as fast as it can: scripts/viewer_cost.py BUNDLE PHOTO.

The DPU's answers are replayed in no time, so the CPU is the only limit, and a viewer's share is at its largest.
"""

import contextlib
import itertools
import socket
import statistics
import subprocess
import sys
import threading
import time

import cv2

from vitis_offload import tasks
from vitis_offload.bundle.contents import Bundle
from vitis_offload.cli.run.viewing.latest import Latest
from vitis_offload.cli.run.viewing.server import Server
from vitis_offload.runtime.devices import ReplayDevice
from vitis_offload.runtime.session import Session

ROUNDS, SECONDS, SETTLING_SECONDS, SIZE = 9, 1.5, 0.5, (1280, 720)
WATCHING = "import sys, urllib.request as u; page = u.urlopen(sys.argv[1])\nwhile page.read(1 << 16): pass"


@contextlib.contextmanager
def viewer(kind, server):
    path, port = f"/stream.mjpg?token={server.token}", server.server_address[1]
    if kind == "watching":  # in a process of its own, whose time is not counted
        with subprocess.Popen([sys.executable, "-c", WATCHING, f"http://127.0.0.1:{port}{path}"]) as process:
            yield
            process.kill()
    elif kind == "stalled":
        with socket.socket() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.connect(("127.0.0.1", port))
            connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            yield
    else:
        yield


def measured(session, frame, kind):
    """Frames a second, and the CPU's milliseconds for each frame."""
    stream = session.stream(itertools.repeat(frame))
    latest = Latest(session.device, tasks.show_for(session.task), stream)

    def run_for(seconds):
        count, start, used = 0, time.perf_counter(), time.process_time()
        while (elapsed := time.perf_counter() - start) < seconds:
            latest.add(next(stream))
            count += 1
        return count / elapsed, 1000 * (time.process_time() - used) / count

    with stream, Server("127.0.0.1", 0, latest) as server:
        threading.Thread(target=server.serve_forever).start()
        with viewer(kind, server):
            while latest.status("")["viewers"] != (kind != "none"):
                run_for(0.1)
            run_for(SETTLING_SECONDS)
            figures = run_for(SECONDS)
            assert latest.status("")["viewers"] == (kind != "none")
        latest.close()
        server.shutdown()
    return figures


def main():
    bundle, frame = Bundle(sys.argv[1]), cv2.resize(cv2.imread(sys.argv[2]), SIZE)
    session, kinds = Session(bundle, ReplayDevice(bundle)), ("none", "stalled", "watching")
    rounds = [[measured(session, frame, kind) for kind in kinds] for _ in range(ROUNDS)]
    print(f"{bundle.manifest.model} at {SIZE[0]}x{SIZE[1]}, on this CPU; medians of {ROUNDS} rounds")
    for at, kind in enumerate(kinds):
        fps, ms = (statistics.median(each[at][n] for each in rounds) for n in (0, 1))
        slower, dearer = (statistics.median(each[at][n] / each[0][n] for each in rounds) - 1 for n in (0, 1))
        print(f"{kind:9} {fps:6.0f} frames a second ({slower:+.1%}), {ms:.2f} ms of CPU for each ({dearer:+.1%})")


if __name__ == "__main__":
    main()
