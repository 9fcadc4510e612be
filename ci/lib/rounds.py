"""Measures two sides in rounds, until their ratio is known well enough to hold it against a target.

A machine's speed drifts by more than many of the differences. So a ratio is only ever taken within one round, and
the sides take turns to go first. The result is the median of those ratios, with a confidence interval that assumes
nothing about their distribution.
"""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

CONFIDENCE = 0.95
# Fewer give no interval at that confidence.
FEWEST_ROUNDS = 6
# An interval is narrow if its upper end is at most this many times its lower end.
NARROW = 1.1

# Our rate and the peer's, in one round. More is better.
Rates = tuple[float, float]


class Benchmark(NamedTuple):
    one_round: Callable[[], Rates]
    unit: str
    # The least ratio of our rate to the peer's that passes.
    target: float


def in_turns(ours: Callable[[], float], peer: Callable[[], float]) -> Callable[[], Rates]:
    """Makes rounds of two separate measurements, with ours first in every other round."""
    turns = itertools.cycle((True, False))

    def one_round() -> Rates:
        if next(turns):
            our_rate = ours()
            return our_rate, peer()
        peer_rate = peer()
        return ours(), peer_rate

    return one_round


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """The sign test's interval: each value is as likely to be below the true median as above it."""
    count = len(values)
    ways_below = itertools.accumulate(math.comb(count, below) for below in range(count))
    rank = sum(2 * ways / 2**count <= 1 - CONFIDENCE for ways in ways_below)
    if rank == 0:
        return 0, math.inf
    ordered = sorted(values)
    return ordered[rank - 1], ordered[-rank]


class Result(NamedTuple):
    """`ours`, `peer` and `ratio` are each a median over the rounds."""

    ours: float
    peer: float
    ratio: float
    low: float
    high: float
    rounds: int

    def is_settled(self, target: float) -> bool:
        """Whether the whole interval is on one side of the target."""
        return self.low >= target or self.high < target


def summarise(rounds: Sequence[Rates]) -> Result:
    ratios = [ours / peer for ours, peer in rounds]
    ours, peer = map(statistics.median, zip(*rounds, strict=True))
    return Result(ours, peer, statistics.median(ratios), *median_interval(ratios), len(rounds))


def measure_ratio(benchmark: Benchmark, most_rounds: int, most_seconds: float) -> Result:
    """Stops after an even number of rounds, so that each side has gone first as often, or else at `most_rounds`."""
    rounds: list[Rates] = []
    deadline = time.monotonic() + most_seconds
    while len(rounds) < most_rounds:
        rounds.append(benchmark.one_round())
        if len(rounds) >= FEWEST_ROUNDS and len(rounds) % 2 == 0:
            result = summarise(rounds)
            is_known = result.high <= NARROW * result.low and result.is_settled(benchmark.target)
            if is_known or time.monotonic() >= deadline:
                break
    return summarise(rounds)
