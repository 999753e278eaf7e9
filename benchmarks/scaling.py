"""What a load costs at its usual size and at ten times that."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import mean

Measure = Callable[[int], dict]  # from a size, to its requests and its CPU time


def at_both_sizes(measure: Measure, usual: int) -> dict:
    """The usual size runs ten times over while the other runs once, and both share one core.

    A virtual machine's speed can halve from one minute to the next. This way, it slows both about alike.
    """
    one_core = (0, {min(os.sched_getaffinity(0))})
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), os.sched_setaffinity, one_core) as pool:
        often, once = pool.submit(_mean_of_ten, measure, usual), pool.submit(measure, 10 * usual)
        return {"usual": often.result(), "tenfold": once.result()}


def _mean_of_ten(measure: Measure, size: int) -> dict:
    runs = [measure(size) for _ in range(10)]
    return {cost: mean(run[cost] for run in runs) for cost in runs[0]}
