"""Runs the scenarios, prints each target beside its measured value, and redraws the charts in docs/."""

import argparse
import json
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from benchmarks import (
    alerts,
    commands,
    end_to_end,
    few,
    growth,
    imports,
    limits,
    listing,
    live,
    periods,
    real,
    rush,
    targets,
    triggerer,
    virtual,
)
from benchmarks.charts import charts

# A stage's lanes run side by side, since real-time scenarios mostly sleep. Those that need the CPU come after.
STAGES = (
    ([live.large],),
    ([live.medium], [live.small], [live.quiet, live.awaited]),
    ([few.few], [growth.growth]),
    ([virtual.night, virtual.tenfold, imports.imports], [virtual.month, periods.periods, alerts.alerts]),
    (
        [rush.wave, rush.neighbours, rush.cold, rush.backlog],
        [rush.rings, rush.store_calls, limits.limits, listing.listing],
    ),
    ([triggerer.triggerer, real.sensors, end_to_end.end_to_end, commands.commands, real.assets],),
)
NAMES = [scenario.__name__ for stage in STAGES for lane in stage for scenario in lane]
DOCS = Path(__file__).parent.parent / "docs"


def run_lane(scenarios: list) -> dict:
    results = {}
    for scenario in scenarios:
        began = time.monotonic()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results[scenario.__name__] = process.submit(scenario).result()
        print(f"{scenario.__name__} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return results


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios).difference(NAMES):
        parser.error(f"there is no scenario {min(unknown)!r}: choose from {', '.join(NAMES)}")

    results = {}
    for stage in STAGES:
        lanes = [[s for s in lane if s.__name__ in (arguments.scenarios or NAMES)] for lane in stage]
        with ThreadPoolExecutor() as pool:
            for found in pool.map(run_lane, lanes):
                results |= found
        if arguments.json:
            arguments.json.write_text(json.dumps(results))
    report(results)


def report(results: dict) -> None:
    rows = [row for name, figures in results.items() for row in getattr(targets, name)(figures)]
    print("| What | Target | Measured | |\n|---|---|---|---|")
    for what, target, measured, met in [*rows, *targets.across(results)]:
        verdict = {True: "met", False: "**missed**", None: ""}[met]
        print(f"| {what} | {target} | {measured} | {verdict} |")
    for name, svg in charts(results):
        (DOCS / f"performance-{name}.svg").write_text(svg)


if __name__ == "__main__":
    main()
