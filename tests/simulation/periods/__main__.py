"""Runs a range of seeds: python -m tests.simulation.periods --first 0 --count 10000 --processes 2"""

import sys

from tests.simulation.__main__ import main
from tests.simulation.periods.simulation import Simulation, replay_hint

if __name__ == "__main__":
    sys.exit(main("python -m tests.simulation.periods", Simulation, replay_hint))
