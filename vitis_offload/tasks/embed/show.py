"""The whole row, in the JSON."""

from __future__ import annotations

from collections.abc import Mapping

from vitis_offload.tasks.embed.predict import Embedded
from vitis_offload.tasks.raw import show


class Show(show.Show):
    answer = "embedding"

    def facts(self, result: Embedded) -> Mapping[str, object]:
        return {"embedding": result.embedding.tolist()}
