import json
import re
from collections import Counter

import pytest

from tests.simulation.oracle import matches
from tests.simulation.plot import Plot
from tests.simulation.simulation import Simulation, replay_hint
from tests.simulation.world import World

SEEDS = (*range(200), 5379)  # the last leaves the judge 50 doubts to search


@pytest.mark.parametrize("seed", SEEDS)
def test_each_firing_launches_once_and_in_order(seed):
    faults = Simulation(seed).run()
    assert not faults, "\n".join([*faults, replay_hint(seed)])


def test_fail_on_mismatch_fails_only_for_a_real_mismatch_and_consumes_nothing():
    failures = 0
    for seed in range(120):
        simulation = Simulation(seed)
        plot, cluster = simulation.plot, simulation.cluster
        if (
            plot.form != "sensor"
            or plot.changes_meaning
            or "group_by" in plot.arguments
            or plot.arguments.get("require") == "any"
        ):
            simulation.world.loop.close()
            continue
        cluster.fail_on_mismatch = True
        assert not simulation.run(), f"seed {seed}"
        mismatches = {(str(end.run_id), end.code) for end in plot.ends if not matches(plot.arguments, end)}
        for text in cluster.log.texts("failure"):
            if text.startswith("MismatchError"):
                blamed = set(re.findall(r"run (\d+) ended (\w+) at \S+ which (?:does not match|is in)", text))
                assert blamed, text
                assert blamed <= mismatches, f"seed {seed}"
                failures += 1
    assert failures


@pytest.mark.parametrize("seed", range(8))
def test_a_seed_replays_identically(seed):
    def trace():
        simulation = Simulation(seed)
        simulation.run()
        requests = [list(workspace.requests) for workspace, _ in simulation.world.connections.values()]
        return requests, [line[:3] for line in simulation.cluster.log.lines]

    assert trace() == trace()


def test_the_seeds_use_every_option_in_every_form():
    options = """any latest group_by match_parameters if_status termination_codes ignore_codes max_age reusable
        task_key job_name stuck_after"""
    used = Counter()
    for seed in SEEDS:
        world = World(seed)
        plot = Plot(world)
        world.loop.close()
        used.update((plot.form, name) for name in options.split() if f'"{name}"' in json.dumps(plot.arguments))
    assert len(used) == 3 * len(options.split())


def test_the_seeds_have_each_change_in_both_forms():
    seen = set()
    for seed in SEEDS:
        world = World(seed)
        plot = Plot(world)
        world.loop.close()
        seen.update((plot.form, change) for change in plot.changes)
    changes = ("deletion", "rewording", "deletion and rewording", "edit", "reset")
    assert seen == {(form, change) for form in ("sensor", "asset") for change in changes}
