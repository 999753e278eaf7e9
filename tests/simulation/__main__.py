"""Runs a range of seeds: python -m tests.simulation --first 0 --count 10000 --processes 2"""

import argparse
import logging
import sys
import traceback
from functools import partial
from multiprocessing import Pool

from tests.simulation.simulation import Simulation, replay_hint


def failure_of(kind, hint, seed, *, story):
    logging.disable(logging.WARNING)
    simulation = kind(seed)
    try:
        faults = simulation.run()
    except Exception:
        faults = [traceback.format_exc()]
    if story:
        print(simulation.story(), flush=True)
    return "\n".join([*faults, hint(seed)]) if faults else None


def main(prog="python -m tests.simulation", kind=Simulation, hint=replay_hint):
    parser = argparse.ArgumentParser(prog=prog, description="Runs the seeded simulation.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200, help="how many seeds")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--story", action="store_true", help="print all that happened")
    parser.add_argument("--stop", action="store_true", help="stop at the first failure")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    done = failed = 0
    with Pool(options.processes) as pool:
        for failure in pool.imap(partial(failure_of, kind, hint, story=options.story), seeds):
            done += 1
            if failure:
                failed += 1
                print(failure, end="\n\n", flush=True)
                if options.stop:
                    break
            if done % 1000 == 0:
                print(f"{done} of {len(seeds)} seeds done.", flush=True)
    print(f"{done - failed} seeds passed, {failed} failed.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
