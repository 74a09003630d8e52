#!/usr/bin/env python3
"""Writes a file shaped like Kaggle's Criteo data: a label, 13 counts and 26 hashed categories.

The labels follow from the other columns by a rule that no seed changes, so a model trained on one
file does as well on another.
"""

import argparse
import gzip
import math
import random
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path

# For each count: the share of empty cells, the share of negative ones, and a typical large value.
COUNTS = [
    (0.45, 0, 20), (0, 0.1, 2500), (0.21, 0, 150), (0.22, 0, 40), (0.03, 0, 200_000),
    (0.22, 0, 1000), (0.04, 0, 100), (0, 0, 50), (0.04, 0, 800), (0.45, 0, 4), (0.04, 0, 20),
    (0.77, 0, 10), (0.22, 0, 50),
]  # fmt: skip
# For each category: the share of empty cells, and the number of values.
CATEGORIES = [
    (0, 1460), (0, 583), (0.03, 10_000_000), (0.03, 2_200_000), (0, 305), (0.12, 24), (0, 12_500),
    (0, 633), (0, 3), (0, 93_000), (0, 5700), (0.03, 8_300_000), (0, 3200), (0, 27), (0, 15_000),
    (0.03, 5_400_000), (0, 10), (0, 5600), (0.44, 2200), (0.44, 4), (0.03, 7_000_000), (0.76, 18),
    (0, 15), (0.03, 286_000), (0.44, 105), (0.44, 142_000),
]  # fmt: skip

BATCH = 1 << 14
# With the cells' effects, this makes about a quarter of the labels 1.
BIAS = -1.5

# A cell's text, and what it adds to the log-odds of a click.
Cell = tuple[str, float]
EMPTY: Cell = ("", 0.0)


def count_at(number: int) -> Callable[[float], Cell]:
    """The cell of one count column at each quantile."""
    empty, negative, large = COUNTS[number]
    slope = 0.7 if number % 2 else -0.7

    def cell(quantile: float) -> Cell:
        if quantile < empty:
            return EMPTY
        if quantile < empty + negative:
            return ("-1" if quantile < empty + 0.9 * negative else "-2"), 0.0
        size = (quantile - empty - negative) / (1 - empty - negative)
        return str(int((large + 1) ** size) - 1), slope * (size - 0.5)

    return cell


def category_at(number: int) -> Callable[[float], Cell]:
    """The same for a category, a few of whose values are common, and most rare."""
    empty, values = CATEGORIES[number]

    def cell(quantile: float) -> Cell:
        if quantile < empty:
            return EMPTY
        rank = int((values + 1) ** (((quantile - empty) / (1 - empty)) ** 1.5))
        code = (rank + (number << 24)) * 0x9E3779B1 & 0xFFFFFFFF
        code = (code ^ code >> 15) * 0x85EBCA6B & 0xFFFFFFFF
        return f"{code:08x}", 0.8 * (code / 2**32 - 0.5)

    return cell


class Column:
    """Draws cells from a pool of evenly spaced quantiles, which is far quicker than making each."""

    def __init__(self, cell: Callable[[float], Cell], renew: bool) -> None:
        self.cell = cell
        cells = [cell((i + 0.5) / BATCH) for i in range(BATCH)]
        self.texts = [text for text, _ in cells]
        self.effects = [effect for _, effect in cells]
        # A value that the pool has once stands for many rare ones, and changes with each batch.
        self.rare = [i for i in range(1, BATCH) if renew and cells[i] != cells[i - 1]]

    def draw(self, rng: random.Random, rows: int) -> tuple[Iterator[str], Iterator[float]]:
        for i in self.rare:
            self.texts[i], self.effects[i] = self.cell((i + rng.random()) / BATCH)
        picks = array("H", rng.randbytes(2 * rows))
        copies = (1 << 16) // BATCH
        return (
            map((self.texts * copies).__getitem__, picks),
            map((self.effects * copies).__getitem__, picks),
        )


def batches(rows: int, seed: int, labelled: bool) -> Iterator[str]:
    rng = random.Random(seed)
    columns = [Column(count_at(i), renew=False) for i in range(len(COUNTS))]
    columns += [Column(category_at(i), values > BATCH) for i, (_, values) in enumerate(CATEGORIES)]
    for done in range(0, rows, BATCH):
        drawn = [column.draw(rng, min(BATCH, rows - done)) for column in columns]
        texts, effects = zip(*drawn, strict=True)
        labels = [
            "1" if rng.random() * (1 + math.exp(-BIAS - odds)) < 1 else "0"
            for odds in map(sum, zip(*effects, strict=True))
        ]
        lines = zip(labels, *texts, strict=True) if labelled else zip(*texts, strict=True)
        yield "\n".join(map("\t".join, lines)) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="gzipped if its name ends in .gz")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1, help="another seed gives other rows")
    parser.add_argument("--no-label", action="store_true", help="as in Kaggle's test file")
    arguments = parser.parse_args()
    if arguments.rows < 0:
        parser.error("--rows cannot be negative")
    path = arguments.file
    try:
        with (
            gzip.GzipFile(path, "wb", 4, mtime=0)
            if path.suffix == ".gz"
            else path.open("wb") as file
        ):
            for text in batches(arguments.rows, arguments.seed, not arguments.no_label):
                file.write(text.encode())
    except OSError as error:
        parser.error(f"{path}: {error.strerror}")


if __name__ == "__main__":
    main()
