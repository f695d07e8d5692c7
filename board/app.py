"""Finds and tracks objects, and has a second model read or classify each one as it first shows.

On the host:   offload pack finder reader app.py
On the board:  python3 app.py [CAMERA or VIDEO]
"""

import sys

import vitis_offload

finder, reader = vitis_offload.load("finder"), vitis_offload.load("reader")
source, newest = sys.argv[1] if sys.argv[1:] else 0, 0

for found in finder.stream(source, track=True):
    new = found[found.ids > newest]
    newest = max([newest, *new.ids])
    answers = reader.predict(found.frame, regions=new, margin=0.1)
    for track, name, answer in zip(new.ids, new.names, answers):
        words = answer.text if hasattr(answer, "text") else "".join(answer.names[:1])
        print(f"{found.time:7.2f} s  #{track} {name}: {words}")
