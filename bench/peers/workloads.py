"""The benchmark workloads' sizes and synthetic batches, common to every peer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

CTR_DENSE, CTR_SLOTS, CTR_DIM, CTR_ROWS_PER_SLOT = 13, 26, 16, 400_000
CTR_ROWS = CTR_SLOTS * CTR_ROWS_PER_SLOT
CTR_LAYERS = (CTR_DENSE + CTR_SLOTS * CTR_DIM, 400, 400, 400, 1)
WIDE_LAYERS = (784, 2048, 2048, 2048, 10)
RESNET_STAGES, RESNET_BLOCKS = (16, 32, 64), 3

BATCH = {
    "cpu": {"ctr": 1024, "wide": 128, "resnet": 128},
    "cuda": {"ctr": 8192, "wide": 1024, "resnet": 512},
}
POOL = {"ctr": 256, "wide": 32, "resnet": 32}

Batch = tuple[NDArray[Any], ...]


def zipf_ids(rng: np.random.Generator, size: int) -> NDArray[Any]:
    """Row numbers of one table: Zipf(1.05) within each slot, hot rows scattered."""
    cdf = np.cumsum(np.arange(1, CTR_ROWS_PER_SLOT + 1) ** -1.05)
    rank = np.searchsorted(cdf / cdf[-1], rng.random((size, CTR_SLOTS)))
    scattered = rank * 2_654_435_761 % CTR_ROWS_PER_SLOT
    return scattered + np.arange(CTR_SLOTS) * CTR_ROWS_PER_SLOT


def batches(workload: str, size: int, seed: int) -> list[Batch]:
    """The pool of (inputs..., labels) that one trainer cycles through."""
    rng = np.random.default_rng(seed)

    def normal(*shape: int) -> NDArray[Any]:
        return rng.standard_normal((size, *shape), dtype=np.float32)

    def one() -> Batch:
        if workload == "ctr":
            clicks = (rng.random(size) < 0.25).astype(np.float32)
            return normal(CTR_DENSE), zipf_ids(rng, size), clicks
        shape = (784,) if workload == "wide" else (3, 32, 32)
        return normal(*shape), rng.integers(0, 10, size)

    return [one() for _ in range(POOL[workload])]
