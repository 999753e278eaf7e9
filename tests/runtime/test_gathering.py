"""Many barriers on one triggerer, on a virtual clock that starts at 08:00 UTC on Friday, 15 January 2027."""

import asyncio
import copy
import json
from asyncio import sleep
from datetime import UTC, datetime

import pytest

from airflow_provider_xws.core.alerts.words import Words
from airflow_provider_xws.runtime.alerts import Channel
from airflow_provider_xws.testing import Fault
from tests.simulation.cluster import DOWNSTREAM_CONN_ID, DOWNSTREAM_JOB_ID, Cluster
from tests.simulation.processes import Process
from tests.simulation.stage import HOUR, MINUTE
from tests.simulation.world import World

both_forms = pytest.mark.parametrize("form", ["sensor", "asset"])
TODAY = "2027-01-15"
DAILY = {"period": "day", "timezone": "UTC", "due": "08:30", "lookback": HOUR}


class Entity(Cluster):
    """A DAG whose barrier has a job in each workspace, and runs on the company's triggerer."""

    def __init__(self, company, number, arguments):
        self.jobs = {conn_id: workspace.job(number) for conn_id, workspace in company.workspaces.items()}
        upstreams = [{"databricks_conn_id": conn_id, "job_id": number} for conn_id in self.jobs]
        super().__init__(company.world, {"jobs": upstreams, **arguments})
        self.name, self.callback, self.on_alert = f"close_{number:02}", "page", company.receive
        self._company = company

    @property
    def channel(self):
        return Channel(Words(self.name, f"http://airflow/{self.name}"), self.callback, self.on_alert)

    def set_due(self, seconds):
        self.arguments = self.arguments.model_copy(update={"due": seconds})

    async def on_triggerer(self, work):
        async def on_the_shared_one(process):
            process.pollers = self._company.triggerer.pollers
            return await work(process)

        return await super().on_triggerer(on_the_shared_one)


class Company:
    def __init__(self, count=12, **arguments):
        self.world = World()
        self.workspaces = {conn_id: self.world.workspace(conn_id) for conn_id in ("eu", "us")}
        self.downstream = self.world.workspace(DOWNSTREAM_CONN_ID).job(DOWNSTREAM_JOB_ID, run_duration=5)
        self.entities = [Entity(self, number, DAILY | arguments) for number in range(1, count + 1)]
        self.names = [entity.name for entity in self.entities]
        self.triggerer = Process(self.entities[0], "triggerer")
        self.alerts, self.calls, self.is_refusing, self.dags = [], 0, False, []
        self.has_received = asyncio.Event()

    async def receive(self, alert):
        self.calls += 1
        if self.is_refusing:
            raise ConnectionError
        whole = {"barriers": alert["barriers"], **alert}
        self.alerts.append(whole | {"at": f"{datetime.fromtimestamp(self.world.clock(), UTC):%T}"})
        self.has_received.set()

    def play(self, form, script):
        """The DAGs start some seconds apart, so that their polls do not fall together."""

        async def both():
            async with asyncio.TaskGroup() as tasks:
                for entity in self.entities:
                    self.dags.append(tasks.create_task(entity.asset_dag() if form == "asset" else entity.sensor_dag()))
                    await sleep(30 / len(self.entities))
                await sleep(MINUTE)
                await script()
                for dag in self.dags:
                    dag.cancel()

        self.world.run(both())

    async def until(self, time):
        await sleep(datetime.fromisoformat(f"{TODAY}T{time}Z").timestamp() - self.world.clock())

    def take_down(self, conn_id, fault=Fault.UNAVAILABLE):
        self.workspaces[conn_id].inject(fault, times=None)

    def kill_triggerer(self):
        for entity in self.entities:
            entity.kill_triggerer()
        self.triggerer = Process(self.entities[0], "triggerer")

    @property
    def told(self):
        return [(alert["kind"], alert["barriers"]) for alert in self.alerts]


@both_forms
def test_an_outage_under_twelve_barriers_sends_one_blocked_and_one_late(form):
    company = Company()

    async def script():
        for entity in company.entities[:9]:  # the others also lack a job that can be read
            entity.jobs["eu"].complete()
        await sleep(MINUTE)
        company.take_down("us")
        await company.until("10:00")

    company.play(form, script)
    assert company.told == [("blocked", company.names), ("late", company.names)]
    late = company.alerts[1]
    assert "08:31:00" <= late["at"] <= "08:31:10"
    assert late["title"] == (
        "12 barriers are late: close_01, close_02, close_03 and 9 more. Jobs on 'us' cannot be read."
    )
    assert f"{', '.join(company.names)}: {TODAY} is late. It was due at {TODAY} 08:30 UTC." in late["text"]
    assert late["text"].count("xws waive") == late["text"].count("status page") == 1
    assert f"xws waive {','.join(company.names)} --conn us --period {TODAY} --reason" in late["text"]
    assert (late["barrier"], late["url"], late["periods"]) == ("close_01", "http://airflow/close_01", [TODAY])
    assert len(late["jobs"]) == 12 + 3
    assert [(part["barrier"], len(part["jobs"])) for part in late["parts"][8:10]] == [("close_09", 1), ("close_10", 2)]
    assert late["parts"][0].keys() == late.keys() - {"barriers", "parts", "at"}


@both_forms
def test_a_credential_that_is_refused_is_one_alert_even_where_it_fails_each_sensor(form):
    company = Company(due="23:00")
    for entity in company.entities:
        entity.retry_seconds = HOUR

    async def script():
        company.take_down("us", Fault.FORBIDDEN)
        await company.until("08:40")

    company.play(form, script)
    assert company.told == [("blocked", company.names)]


def test_other_causes_and_other_callbacks_go_apart():
    company = Company(6)
    company.entities[0].callback = "another team's"

    async def script():
        for number, entity in enumerate(company.entities):
            entity.jobs["eu" if number < 4 else "us"].complete()
        await company.until("08:40")

    company.play("asset", script)
    assert sorted(names for _, names in company.told) == [company.names[:1], company.names[1:4], company.names[4:]]


@both_forms
def test_an_alert_that_no_other_barrier_can_join_is_not_held(form):
    company = Company(3)
    company.entities[2].set_due(9 * HOUR)

    async def script():
        for job in company.entities[1].jobs.values():
            job.complete()
        await company.until("09:05")

    company.play(form, script)
    assert company.told == [("late", ["close_01"]), ("late", ["close_03"])]
    assert [alert["at"][:-1] for alert in company.alerts] == ["08:30:0", "09:00:0"]
    assert company.alerts[0]["title"].startswith(f"close_01: {TODAY} is late.")


def test_risks_within_a_minute_go_as_one_and_none_is_held_longer():
    company = Company(4, poke_interval=5)

    async def script():
        for entity, time in zip(company.entities, ("08:10:00", "08:10:45", "08:11:30"), strict=False):
            await company.until(time)
            entity.jobs["eu"].complete("DRIVER_ERROR")
        await company.until("08:20")

    company.play("asset", script)
    assert company.told == [("at_risk", company.names[:2]), ("at_risk", ["close_03"])]
    assert company.alerts[0]["at"] <= "08:11:10"


def test_periods_that_do_not_finish_and_then_fail_are_one_overdue_and_one_failed():
    company = Company(3, finish_by="09:00")
    for entity in company.entities:
        entity.after_launch = lambda run_id, _, entity=entity: entity.set_state(run_id, "running")

    async def script():
        for entity in company.entities:
            for job in entity.jobs.values():
                job.complete()
            await sleep(10)
        await company.until("09:10")
        for entity in company.entities:
            entity.set_state(next(iter(entity.claims)).run_id, "failed")
            await sleep(10)
        await company.until("09:20")

    company.play("asset", script)
    assert company.told == [("overdue", company.names), ("failed", company.names)]


class Holding(Company):
    """Two barriers are late at 08:30. Their alerts wait for the third, which is due a little later."""

    def __init__(self):
        super().__init__(3, poke_interval=5)
        self.entities[2].set_due(8 * HOUR + 30 * MINUTE + 55)

    async def until_they_are_held(self):
        await self.until("08:30:10")
        assert self.alerts == []
        assert all("Alert:" in "".join(entity.log.texts("warning")) for entity in self.entities[:2])


@both_forms
def test_a_triggerer_that_dies_while_it_gathers_loses_and_repeats_nothing(form):
    company = Holding()

    async def script():
        await company.until_they_are_held()
        company.kill_triggerer()
        for job in company.entities[0].jobs.values():  # so it is no longer late when the triggerer is back
            job.complete()
        await company.until("08:40")

    company.play(form, script)
    assert sorted(name for _, names in company.told for name in names) == company.names
    assert len(company.alerts) == (1 if form == "asset" else 2)  # the sensor that fires does not wait for the third


@pytest.mark.parametrize("count", [1, 12])
def test_a_triggerer_that_dies_soon_after_a_delivery_does_not_repeat_it(count):
    company = Company(count)

    async def script():
        await company.has_received.wait()
        await sleep(0.5 + 0.2 * count)  # the records are written five a second
        company.kill_triggerer()
        await company.until("08:40")

    company.play("asset", script)
    assert company.told == [("late", company.names)]


def test_a_barrier_that_stops_while_it_gathers_takes_only_its_own_alert_with_it():
    company = Holding()

    async def script():
        await company.until_they_are_held()
        company.entities[0].kill_triggerer(down_seconds=5 * MINUTE)
        await company.until("08:40")

    company.play("asset", script)
    assert company.told == [("late", company.names[1:]), ("late", ["close_01"])]


def test_a_sensor_that_fires_while_it_gathers_sends_first_and_is_not_held_up():
    company = Holding()

    async def script():
        await company.until_they_are_held()
        for job in company.entities[0].jobs.values():
            job.complete()
        await sleep(15)
        assert (company.told, len(company.downstream.launched)) == ([("late", company.names[:2])], 1)
        await company.until("08:40")

    company.play("sensor", script)
    assert company.told[1:] == [("late", ["close_03"])]


@both_forms
def test_a_callback_that_fails_is_tried_again_for_all_at_once_also_after_a_restart(form):
    company = Company()
    company.is_refusing = True

    async def script():
        await company.until("08:35")
        assert company.calls == 6 + 4 * 12  # from the third try on, also one by one
        assert all("could not be delivered" in "".join(each.log.texts("warning")) for each in company.entities)
        company.kill_triggerer()
        company.is_refusing = False
        await company.until("08:45")

    company.play(form, script)
    assert company.told == [("late", company.names)]


@both_forms
def test_a_callback_that_chooses_the_address_by_barrier_gets_each_ones_own_alert(form):
    company, texts = Company(3), {}

    async def to_its_team(alert):
        texts.setdefault(alert["barrier"], []).append(alert["text"])

    for entity in company.entities:
        entity.on_alert = to_its_team
    company.play(form, lambda: company.until("08:40"))
    assert sorted(texts) == company.names
    assert all(text.startswith(f"{name}: {TODAY} is late.") for name, [text] in texts.items())


@both_forms
def test_an_alert_that_the_callback_cannot_take_keeps_no_other_from_going(form):
    company = Company(3)

    async def choosy(alert):
        if "close_01" in alert["text"]:
            raise ValueError
        await company.receive(alert)

    for entity in company.entities:
        entity.on_alert = choosy
    company.play(form, lambda: company.until("08:40"))
    assert sorted(company.told) == [("late", ["close_02"]), ("late", ["close_03"])]
    assert all(alert["at"] < "08:31" for alert in company.alerts)


@pytest.mark.parametrize(("count", "named"), [(60, 60), (300, 180)])
def test_the_text_about_many_barriers_fits_a_block_of_slacks(count, named):
    company = Company(count, due="08:05", poke_interval=600)
    company.play("asset", lambda: company.until("08:08"))
    [alert] = company.alerts
    assert (sorted(alert["barriers"]), len(alert["jobs"])) == (sorted(company.names), 100)
    assert len(alert["text"]) <= 3000
    assert sum(f"{name}," in alert["text"] or f"{name}:" in alert["text"] for name in company.names) >= named


@pytest.mark.parametrize("copied", [dict, copy.deepcopy, lambda alert: json.loads(json.dumps(alert)), {}.__or__])
def test_a_callback_that_passes_the_alert_on_gets_each_barriers_own(copied):
    company = Company(3)
    for entity in company.entities:
        entity.on_alert = lambda alert: company.receive(copied(alert))

    company.play("asset", lambda: company.until("08:40"))
    assert company.told == [("late", [name]) for name in company.names]
