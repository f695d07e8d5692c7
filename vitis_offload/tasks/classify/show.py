"""The five best classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vitis_offload.tasks.raw import show
from vitis_offload.tasks.result import Result


class Show(show.Show):
    answer = "classes"

    def facts(self, result: Result) -> tuple[Mapping[str, object], Sequence[str]]:
        names, best = dict(enumerate(self.task.manifest.classes)), list(zip(result.classes[:5].tolist(), result.scores))
        lines = [f"  class {i:>4}  {score:8.3f}  {names.get(i, '')}".rstrip() for i, score in best]
        return {"top5": [{"class": i, "name": names.get(i), "score": float(score)} for i, score in best]}, lines
