from functools import cache

import pytest

from tests.simulation.periods.simulation import Simulation, replay_hint

RARE = {
    127: "a sensor that fires for a quarter",
    403: "a period that holds another, on and off",
    519: "a period whose not_before comes after the arming",
    569: "a longer slot that serves an old period",
    614: "a waiver after the state was deleted, while a workspace hangs",
    785: "a waiver while a workspace hangs",
    1110: "an edit while a week serves a month that has fired",
    2356: "a firing that succeeds after its period has fired again",
    2947: "an edit between a firing and its rerun",
    4069: "a period that was in time, and fires with later runs",
    4655: "a spare DAG run before the watcher's poll",
    4664: "a rerun that fails unseen, beside a waived job",
    5848: "a refire whose waived job cannot be read",
    5902: "an estimate from pages that come short",
    7776: "a failure of a firing that the watcher has yet to find",
    8050: "a restart while a failed rerun cannot be read, beside a waived job",
    8266: "a redo while a claim reads the runs of a second firing",
    8458: "a third firing, with a run that came on a day off",
    8579: "a job that is forbidden after its rerun has failed, beside a waived job",
}
SEEDS = (*range(100), *RARE)


@cache
def played(seed):
    simulation = Simulation(seed)
    return simulation.run(), simulation.plot.form, simulation.plot.kind, simulation.trace


@pytest.mark.parametrize("seed", SEEDS)
def test_firings_orders_and_alerts_are_as_the_oracle_says(seed):
    faults, *_ = played(seed)
    assert not faults, "\n".join([*faults, replay_hint(seed)])


def test_the_seeds_reach_each_kind_of_firing_order_and_alert():
    fired, seen = set(), set()
    for _, form, kind, trace in map(played, SEEDS):
        fired |= {(form, kind) for _ in trace.claims}
        seen |= {reason for claim in trace.claims for reason in claim.missing.values()}
        seen |= {order.verb for order in trace.orders} | {alert.kind for alert in trace.alerts}
        seen |= {"armed again" for _ in trace.armings[1:]} | {"lost" for order in trace.orders if trace.has_lost(order)}
        seen |= {"state deleted"} if trace.deletions else set()
    assert len(fired) == 2 * 8
    assert seen == {
        *("optional", "waived", "waive", "redo", "drop", "lost", "armed again", "state deleted"),
        *("at_risk", "late", "outdated", "stuck", "blocked", "failed", "overdue"),
    }


@pytest.mark.parametrize("seed", range(4))
def test_a_seed_replays_identically(seed):
    def claims(trace):
        return [(claim.at_ms, claim.subject, claim.runs) for claim in trace.claims], trace.orders, trace.alerts

    assert claims(played(seed)[-1]) == claims(played.__wrapped__(seed)[-1])
