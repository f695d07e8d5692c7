"""The five best classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vitis_offload.tasks.raw import show
from vitis_offload.tasks.result import Result


class Show(show.Show):
    answer, counted = "classes", "Best class"

    def _best(self, result: Result) -> list[tuple[int, str | None, float]]:
        names = dict(enumerate(self.task.manifest.classes))
        return [(i, names.get(i), score) for i, score in zip(result.classes[:5].tolist(), result.scores[:5].tolist())]

    def facts(self, result: Result) -> Mapping[str, object]:
        return {"top5": [{"class": i, "name": name, "score": score} for i, name, score in self._best(result)]}

    def caption(self, result: Result) -> str:
        return "".join(result.names[:1])

    def counts(self, result: Result) -> Mapping[str, int]:
        return dict.fromkeys(result.names[:1], 1)

    def lines(self, result: Result) -> Sequence[str]:
        return [f"  class {i:>4}  {score:8.3f}  {name or ''}".rstrip() for i, name, score in self._best(result)]
