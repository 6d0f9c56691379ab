"""`gpus_per_trial="auto"`: rehearse a run on a whole GPU, to see how many would fit on it."""

from collections.abc import Sequence
from typing import Any

import ray
import torch

from orchestrator.cluster.parcel import Parcel
from orchestrator.runs.footprint import share_of_gpu
from orchestrator.runs.spec import RunSpec
from orchestrator.streams.stream import RunData


def measure_share(runs: Sequence[tuple[RunSpec, Any]], cpus: int) -> float | None:
    """The largest share of a GPU's memory that one of the runs needs, if that can be measured.

    Each comes with a reference to its data.
    """
    # A process for each, so that no run's memory counts towards the next.
    probe = ray.remote(num_gpus=1, num_cpus=cpus, max_calls=1, max_retries=0)(_probe)
    parcels = [(Parcel.pack(one, [one.method], [one.config.backbone]), data) for one, data in runs]
    try:
        shares = ray.get([probe.remote(parcel, data) for parcel, data in parcels])
    except ray.exceptions.RayError:  # The trial will meet the same fault, and put it on record.
        return None
    return max((share for share in shares if share is not None), default=None)


def _probe(parcel: Parcel[RunSpec], data: RunData) -> float | None:
    return share_of_gpu(parcel.open(), data) if torch.cuda.is_available() else None
