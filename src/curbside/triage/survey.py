"""The pass over a pile of photos: one decode of each gives its signature and the network's reading."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from curbside.features.cache import keep_outputs
from curbside.images.signature import Inspection, inspect
from curbside.ingest.scan import Inspector
from curbside.models.runtime import Network
from curbside.shards import spread


def surveying(network: Network, cache: Path) -> Inspector:
    """An inspector for `scan` that also leaves the network's outputs in the cache."""

    def survey_shard(paths: list[str]) -> list[Inspection]:
        inspections, contents, rows = [], [], []
        for path in paths:
            inspection, photo = inspect(path, network.least_decoded)
            inspections.append(inspection)
            if photo and inspection[0]:
                contents.append(inspection[0])
                rows.append(network.run_decoded(photo))
        if rows:
            keep_outputs(contents, np.concatenate(rows), network, cache)
        return inspections

    def survey(shards: Iterable[list[str]], _: int) -> Iterator[list[Inspection]]:
        return spread(survey_shard, shards)

    return survey
