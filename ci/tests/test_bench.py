"""How ci/bench decides, on made-up benchmarks."""

import itertools
import json
import math
import runpy
from pathlib import Path

import pytest

from lib.measuring import ROOT
from lib.rounds import Benchmark, Result, in_turns, measure_ratio, median_interval

BENCH = runpy.run_path(str(ROOT / "ci/bench"))


def with_ratios(*ratios: float, target: float = 1) -> Benchmark:
    """Gives these ratios, and then the last one for ever."""
    coming = itertools.chain(ratios, itertools.repeat(ratios[-1]))
    return Benchmark(lambda: (100 * next(coming), 100), "items/s", target)


def measured(benchmark: Benchmark, seconds: float = math.inf) -> Result:
    return measure_ratio(benchmark, 40, seconds)


@pytest.mark.parametrize(("count", "ranks"), [(5, (0, math.inf)), (6, (1, 6)), (10, (2, 9)), (40, (14, 27))])
def test_the_interval_is_that_of_the_sign_tests_tables(count: int, ranks: tuple[float, float]) -> None:
    assert median_interval(range(count, 0, -1)) == ranks


def test_a_steady_ratio_takes_six_rounds() -> None:
    assert measured(with_ratios(2)) == Result(ours=200, peer=100, ratio=2, low=2, high=2, rounds=6)


def test_a_cold_first_round_costs_more_rounds_and_changes_nothing() -> None:
    result = measured(with_ratios(0.5, 2))
    assert (result.ratio, result.low, result.rounds) == (2, 2, 10)


def test_a_wide_interval_goes_on_though_it_is_clear_of_the_target() -> None:
    assert measured(with_ratios(*[2, 3] * 20)).rounds == 40


def test_a_narrow_interval_goes_on_while_the_target_is_inside() -> None:
    assert measured(with_ratios(*[0.99, 1.01] * 20)).rounds == 40


def test_a_lack_of_time_leaves_enough_rounds_for_an_interval() -> None:
    result = measured(with_ratios(*[2, 3] * 20), seconds=0)
    assert (result.low, result.high, result.rounds) == (2, 3, 6)


def test_going_first_is_no_advantage() -> None:
    rates = itertools.cycle([116.0, 100.0])
    result = measured(Benchmark(in_turns(rates.__next__, rates.__next__), "items/s", 1))
    assert result.ratio == pytest.approx(1, abs=0.02)
    assert result.low < 1 < result.high


def test_a_change_in_the_machines_speed_is_no_advantage() -> None:
    # It slows down in the middle of a round, so that each side's own median has another speed.
    rates = itertools.chain([200.0] * 5, itertools.repeat(100.0))
    result = measure_ratio(Benchmark(in_turns(rates.__next__, rates.__next__), "items/s", 1), 6, math.inf)
    assert result.ours > result.peer
    assert result.ratio == 1


def test_a_miss_exits_1_after_all_is_printed_and_written(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    known = {"slow": with_ratios(0.5), "fast": with_ratios(2)}
    assert BENCH["main"](known, ["--json", str(tmp_path / "bench.json")]) == 1
    assert capsys.readouterr().out.splitlines() == [
        "MISS slow: ours 50 items/s, peer 100, ratio 0.5 (95% interval 0.5 to 0.5, 6 rounds), target 1",
        "ok   fast: ours 200 items/s, peer 100, ratio 2 (95% interval 2 to 2, 6 rounds), target 1",
    ]
    assert json.loads((tmp_path / "bench.json").read_text()) == {
        "slow": {"ours": 50, "peer": 100, "ratio": 0.5},
        "fast": {"ours": 200, "peer": 100, "ratio": 2},
    }
    assert BENCH["main"](known, ["fast"]) == 0


@pytest.mark.parametrize(("target", "status"), [(2.4, 0), (2.6, 1)])
def test_the_median_decides_when_the_interval_cannot(
    target: float, status: int, capsys: pytest.CaptureFixture[str]
) -> None:
    assert BENCH["main"]({"noisy": with_ratios(*[2, 3] * 20, target=target)}, []) == status
    assert capsys.readouterr().out.endswith("which is inside the interval\n")


@pytest.mark.parametrize("arguments", [["absent"], ["--rounds", "0"]])
def test_bad_usage_exits_2(arguments: list[str]) -> None:
    with pytest.raises(SystemExit, match="2"):
        BENCH["main"]({"fast": with_ratios(2)}, arguments)


def test_the_real_benchmarks_are_listed_without_building_anything() -> None:
    assert {"case_rate", "profile_overhead", "two_cores"} <= BENCH["all_benchmarks"]().keys()
