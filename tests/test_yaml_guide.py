"""The files of docs/guides/yaml.md, for both stages."""

import sys
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from tests.support.dag_runs import load_dags
from tests.test_docs import blocks

PAGE = "docs/guides/yaml.md"
FACTORY = pytest.mark.needs_airflow("3.3", before="3.4", reason="dag-factory is installed beside that one")


@pytest.mark.parametrize("stage", ["dev", "prod"])
@pytest.mark.parametrize("name", ["barriers", pytest.param("close", marks=FACTORY)], ids=["loop", "dag-factory"])
def test_each_stage_closes_with_its_own_jobs(run_dag, company, xws, tmp_path, monkeypatch, name, stage):
    monkeypatch.setenv("STAGE", stage)
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    monkeypatch.syspath_prepend(Path(sys.prefix, "dag-factory"))
    for code in blocks(PAGE, "yaml") + blocks(PAGE, "python"):
        (tmp_path / code.partition("\n")[0].removeprefix("# dags/")).write_text(code)
    for job in (company.sales, company.rates, company.close):
        job.workspace.job(name=f"other_{job.name}")
        job.name = f"{stage}_{job.name}"
    yesterday = str(datetime.now(ZoneInfo("Europe/Berlin")).date() - timedelta(1))

    def finish(_trigger):
        company.sales.complete(parameters={"day": ""})
        company.rates.complete(parameters={"day": yesterday})

    run_dag(load_dags(tmp_path / f"{name}.py")["daily_close"], on_defer=finish)
    assert [run.parameters["day"] for run in company.close.launched] == [yesterday]
    checked = xws("check", tmp_path / f"{name}.py", "--all")
    assert checked.code == 0, checked.out
    assert f"{stage}_rates" in checked.out
