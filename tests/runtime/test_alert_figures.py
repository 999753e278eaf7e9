"""An outage that blocks many barriers, and `xws replay` against a barrier. The loads are the benchmark's, cut short."""

from datetime import timedelta

import pytest

from benchmarks.alerts import HOUR, Nights, outage

POKE = timedelta(minutes=10)


@pytest.mark.parametrize("callbacks", [1, 50])
def test_an_outage_sends_one_alert_to_each_callback_at_a_pace_that_a_triggerer_can_take(callbacks):
    ours, plain = outage(50, callbacks=callbacks), outage(50, alerting=False)
    assert (ours["once"], ours["messages"]) == (50, callbacks)
    assert ours["requests"] <= 1.05 * plain["requests"]
    assert ours["alert_writes"] <= 3 * 50
    assert ours["writes_a_second"] <= 12
    assert ours["lines_a_second"] <= 16


def test_a_replay_has_the_alerts_that_the_barrier_sent():
    settings = {"fast_checks_per_second": 0, "probes_per_second": 0.002}
    nights = Nights(6, 0, failure_rate=0.15, poke_interval=POKE, stuck_after=HOUR, settings=settings)
    for hour in (20, 22):
        nights.jobs[0].complete(end=nights.days[2] + hour * HOUR)
    replayed = []

    async def script():
        replayed.extend(await nights.replayed(nights.days))

    nights.play("asset", script)
    sent = sorted(each for each in nights.alerts if each[1] >= f"{nights.days[0]:%F}")
    assert [each[:2] for each in sorted(replayed)] == [each[:2] for each in sent]
    assert {kind for kind, *_ in sent} == {"at_risk", "late", "stuck", "outdated"}
    for (*_, found_at), (*_, sent_at) in zip(sorted(replayed), sent, strict=True):
        assert abs(sent_at - found_at) <= 1.2 * POKE
