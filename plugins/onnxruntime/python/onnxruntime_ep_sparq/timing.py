"""Times rivals in turns, so that a machine's changes of pace fall on all of them alike."""

import statistics
import time
from collections.abc import Callable, Sequence

LEAST_ROUNDS = 5
TURN_SECONDS = 0.03


def median_seconds(rivals: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """The median time of a call to each rival, from about `seconds` of calls in all."""
    return [statistics.median(record) for record in call_seconds(rivals, seconds)]


def spread(times: Sequence[float]) -> float:
    """The distance between the quartiles, as a share of the median."""
    low, middle, high = statistics.quantiles(times)
    return (high - low) / middle


def call_seconds(rivals: Sequence[Callable[[], object]], seconds: float) -> list[list[float]]:
    """The times of the calls to each rival."""
    for run in rivals:
        run()
    times: list[list[float]] = [[] for _ in rivals]
    deadline = time.perf_counter() + seconds
    rounds = 0
    while rounds < LEAST_ROUNDS or time.perf_counter() < deadline:
        for run, record in zip(rivals, times):
            record += _turn(run)
        rounds += 1
    return times


def _turn(run: Callable[[], object]) -> list[float]:
    """The first call refills the caches, and counts only if it is too long for that to matter."""
    times: list[float] = []
    while sum(times) < TURN_SECONDS or (len(times) == 1 and times[0] < 5 * TURN_SECONDS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times[1:] or times
