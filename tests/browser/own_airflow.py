"""An Airflow for one test, with the DAGs of `reruns.py`, whose `base_url` has a path."""

import shutil
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from airflow_provider_xws.testing import Emulator
from tests.support.local_airflow import LocalAirflow


class AirflowBehindAPath(LocalAirflow):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options, triggerers=0)

    def _configure(self, port, unused_port):
        self.url = self.api.url = f"{self.url}/tools/airflow"
        return super()._configure(port, unused_port)


@contextmanager
def started(folder, kind=AirflowBehindAPath, **options):
    shutil.copy(Path(__file__).with_name("reruns.py"), folder)
    with Emulator() as emulator:
        eu = emulator.workspace(111)
        jobs = {"sales": eu.job(11, name="sales"), "rates": eu.job(12, name="rates"), "books": eu.job(99)}
        with kind(folder, connections={"eu": eu.connection()}, **options) as airflow:
            for dag_id in ("close", "ledger"):
                airflow.api.unpause(dag_id)
            yield SimpleNamespace(airflow=airflow, eu=eu, **jobs)
