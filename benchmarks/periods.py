"""What `period` costs, on the virtual clock. The barrier is that of example_dags/business_dates.py."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from statistics import mean
from zoneinfo import ZoneInfo

from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.interface import evaluate
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.protocol import arming
from airflow_provider_xws.core.protocol.claiming import Fired
from airflow_provider_xws.core.stored import codec, current
from airflow_provider_xws.core.stored.records import STATE, State, Wait
from airflow_provider_xws.polling.subscription import Subscription
from airflow_provider_xws.runtime.claim import claim_firing
from airflow_provider_xws.runtime.records import BarrierRecords
from benchmarks.few import LOOP_SECONDS, add_other_runs
from tests.simulation.cluster import BARRIER_NAME, DOWNSTREAM_CONN_ID, DOWNSTREAM_JOB_ID, Cluster
from tests.simulation.world import World, succeeded

BERLIN = ZoneInfo("Europe/Berlin")
FIRST_DAY = date(2027, 1, 18)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
PERIOD = {"period": "day", "timezone": BERLIN.key, "due": "D+1 07:00"}
JOBS = {
    "sales": ("eu", {"date_from": "business_date"}),
    "ledger": ("us", {"date_from": "run_date"}),
    "stock": ("us", {"date_offset": -DAY}),
    "clicks": ("eu", {"every": "hour"}),
    "fx_rates": ("eu", {"days": "MON-FRI", "holidays": "XECB", "optional": True}),
}


class Close:
    """The five jobs and their barrier, which is armed early on the first day."""

    def __init__(
        self, days: int, *, failing: Sequence[date] = (), with_period: bool = True, **arguments: object
    ) -> None:
        self.world = world = World()
        self.workspaces = {conn_id: world.workspace(conn_id) for conn_id in ("eu", "us")}
        self.jobs = {name: self.workspaces[conn_id].job(name=name) for name, (conn_id, _) in JOBS.items()}
        self.downstream = world.workspace(DOWNSTREAM_CONN_ID).job(DOWNSTREAM_JOB_ID, run_duration=5)
        jobs = [
            {"databricks_conn_id": conn_id, "job_name": name} | (dating if with_period else {})
            for name, (conn_id, dating) in JOBS.items()
        ]
        self.cluster = Cluster(world, {"jobs": jobs} | (PERIOD if with_period else {}) | arguments)
        self.fired: list[str] = []
        # The arming also looks at the days before it.
        for number in range(-3, days + 1):
            day = FIRST_DAY + number * DAY
            self._plan(day, "RUN_EXECUTION_ERROR" if day in failing else "SUCCESS")

    def _plan(self, day: date, ledger: str) -> None:
        """The runs for that day, which are over by 03:00 on the next. `ledger` is how that job's run ends."""
        midnight, after = _midnight(day), _midnight(day + DAY)
        self._run("sales", after + HOUR, business_date=f"{day}")
        self._run("ledger", after + 1.5 * HOUR, ledger, run_date=f"{day:%Y%m%d}")
        self._run("stock", after + 2 * HOUR)
        for hour in range((after - midnight) // HOUR):
            self._run("clicks", midnight + hour * HOUR)
        if day.weekday() < 5:
            self._run("fx_rates", midnight + 16 * HOUR)

    def _run(self, name: str, start: datetime, code: str = "SUCCESS", **parameters: str) -> None:
        self.jobs[name].complete(code, start=start, end=start + HOUR / 3, parameters=parameters)

    async def sleep_until(self, day: date, hour: int) -> None:
        await asyncio.sleep((_midnight(day) + hour * HOUR).timestamp() - self.world.clock())

    async def claim_all(self) -> None:
        """As a sensor's DAG runs do on their workers. The first arms."""
        world, cluster = self.world, self.cluster
        barrier, records = (
            cluster.arguments.barrier(),
            BarrierRecords(cluster.store, BARRIER_NAME, watched=False, dag_runs=succeeded),
        )
        async with world.pollers() as pollers, Subscription(pollers, barrier) as keeping_the_caches:
            await keeping_the_caches.evaluate_present()
            while True:
                claimant = arming.Claimant("close", f"scheduled__{len(self.fired):032}", world.now_ms(), False)
                wait = Wait(started_ms=world.now_ms())
                outcome = await claim_firing(pollers, barrier, wait, cluster.log, records, claimant)
                if not isinstance(outcome, Fired):
                    return
                self.fired.append(outcome.firing.period)

    async def live(self, days: Sequence[date]) -> list[int]:
        """Claims on the morning after each day. Returns the state's size on each of those."""
        sizes = []
        for day in days:
            await self.sleep_until(day + DAY, 8)
            await self.claim_all()
            sizes.append(len(self.cluster.store.texts[STATE]))
        return sizes

    async def look(self) -> tuple[Cursor, Evaluation]:
        state = codec.decode(State, json.loads(self.cluster.store.texts[STATE]))
        barrier = current.located(self.cluster.arguments.barrier(), state.arming)
        async with Subscription(self.world.pollers(), barrier) as subscription:
            subscription.start(barrier, state.cursor)
            return state.cursor, await subscription.evaluate()

    def play(self, script: Callable) -> dict:
        async def from_the_first_day() -> dict:
            await self.sleep_until(FIRST_DAY, 4)
            await self.claim_all()
            return await script()

        return self.world.run(from_the_first_day())


def _midnight(day: date) -> datetime:
    return datetime(day.year, day.month, day.day, tzinfo=BERLIN).astimezone(ZoneInfo("UTC"))


def _days(count: int) -> list[date]:
    return [FIRST_DAY + number * DAY for number in range(count)]


def requests(*, with_period: bool, days: int = 1, poke_seconds: float = 30, kind: str = "quiet") -> dict:
    """Those of an asset's watcher and its claims, from a cold start."""
    close = Close(days, with_period=with_period, poke_interval=poke_seconds)

    async def script() -> dict:
        for workspace in close.workspaces.values():
            add_other_runs(workspace, kind, days * DAY)
            workspace.requests.clear()
            workspace.requests.counters_only = True
        dag = asyncio.create_task(close.cluster.asset_dag())
        await close.sleep_until(FIRST_DAY + days * DAY, 4)
        dag.cancel()
        total = sum(workspace.requests.total() for workspace in close.workspaces.values())
        loop = len(JOBS) * (days * DAY).total_seconds() / LOOP_SECONDS
        return {"requests": total, "share": total / loop, "launches": len(close.downstream.launched)}

    return close.play(script)


def year(days: int = 365) -> dict:
    close, looks = Close(days), []

    async def script() -> dict:
        sizes = []
        for number, day in enumerate(_days(days)):
            sizes += await close.live([day])
            if not 7 <= number < days - 7:
                looks.append(await close.look())
        return {"bytes": max(sizes), "once_each": close.fired == [f"{day}" for day in _days(days)]}

    figures = close.play(script)
    # They take turns, so that a busy machine slows both weeks alike.
    seconds = [min(each) for each in zip(*([_seconds(*look) for look in looks] for _ in range(20)), strict=True)]
    return figures | {"first_week": mean(seconds[:7]), "last_week": mean(seconds[-7:])}


def _seconds(cursor: Cursor, evaluation: Evaluation) -> float:
    began = time.process_time()
    evaluate(evaluation.barrier, cursor, evaluation.snapshots)
    return time.process_time() - began


def broken(good_days: int = 30) -> dict:
    """The ledger fails for 60 days, and is then run again for each of them."""
    days = _days(good_days + 60)
    close = Close(len(days), failing=days[good_days:])

    async def script() -> dict:
        sizes = await close.live(days)
        for day in days[good_days:]:
            close.jobs["ledger"].complete(parameters={"run_date": f"{day:%Y%m%d}"})
            await asyncio.sleep(60)
        await close.claim_all()
        return {"bytes": max(sizes), "once_each": close.fired == [f"{day}" for day in days]}

    return close.play(script)


def periods() -> dict:
    counts = {name: requests(with_period=name == "with") for name in ("with", "without")}
    return counts | {"busy": requests(with_period=True, kind="busy"), "year": year(), "broken": broken()}
