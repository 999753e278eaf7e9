"""A scripted run of the simulation. The clock starts at 08:00 UTC on Friday, 2027-01-15."""

from copy import deepcopy

import pytest

from airflow_provider_xws.core.orders.request import OrderRequest
from tests.simulation.periods.deployment import Deployment
from tests.simulation.periods.trace import Edit, Trace
from tests.simulation.stage import HOUR, MINUTE, Stage

both_forms = pytest.mark.parametrize("form", ["sensor", "asset"])
DAILY = {"period": "day", "timezone": "UTC", "lookback": HOUR}


class Story(Stage):
    """Each job is in a workspace of its own."""

    def __init__(self, job_count=2, *, sweep="never", **arguments):
        super().__init__()
        self.jobs = [self.world.workspace(f"w{number}").job(number) for number in range(1, job_count + 1)]
        upstreams = [{"databricks_conn_id": f"w{job.job_id}", "job_id": job.job_id} for job in self.jobs]
        self.arguments = {"jobs": upstreams, "poke_interval": 10 * MINUTE, **arguments}
        self.trace = Trace([], [Edit(0, deepcopy(self.arguments))], 0)
        self.cluster = Deployment(self.world, self.trace, takes_orders=True, sweep=sweep)

    async def edit(self, **changes):
        await self.cluster.edit(deepcopy(self.arguments | changes))

    async def order(self, verb, **about):
        await self.cluster.give(OrderRequest(verb, "on call", "It is late.", **about))
