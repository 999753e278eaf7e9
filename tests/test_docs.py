"""The examples in the README and docs/ run as written, the reference is whole, and links lead somewhere."""

import inspect
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from textwrap import dedent
from typing import get_args
from zoneinfo import ZoneInfo

import pytest
from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator, exceptions
from airflow_provider_xws.core.alerts.words import Words
from airflow_provider_xws.core.arguments.barrier import UpstreamArguments
from airflow_provider_xws.core.arguments.periods import PeriodArguments, SlotArguments
from airflow_provider_xws.core.stored.records import AlertKind
from airflow_provider_xws.provider_info import OPTIONS
from airflow_provider_xws.testing import Fault

ROOT = Path(__file__).parents[1]
ASSETS = pytest.mark.needs_airflow("3.1", reason="asset watchers")
# The testing guide is a whole project, which tests/testing/test_guide.py runs.
GUIDES = ["README.md", "docs/start/first-firing.md"]
GUIDES += [f"docs/guides/{name}.md" for name in ("choosing", "native-trigger")]
QUOTING = [f"docs/guides/{name}.md" for name in ("recipes", "business-dates", "group-close")]
QUOTING += ["docs/reference/periods.md"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def dag_in(code):
    names = {}
    exec(compile(code, __file__, "exec"), names)
    dag = names.get("wait", names.get("claim")).dag
    assert isinstance(dag, DAG)
    for task in dag.tasks:
        task.timeout, task.retries = 0, 0
    return dag


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page} {number}", marks=ASSETS if "asset" in code else ())
        for page in GUIDES
        for number, code in enumerate(blocks(page, "python"))
    ],
)
def test_a_guides_dag_launches_once_both_jobs_have_succeeded(run_dag, company, code):
    dates = {}
    if "since=" in code:
        six = datetime.now(UTC).replace(hour=6, minute=0, second=0, microsecond=0) - timedelta(days=1)
        firing, dates = company.complete_both(end=six), {"logical_date": six, "run_after": six}
    else:
        run_dag(dag_in(code))
        today = {"business_date": f"{datetime.now(ZoneInfo('Europe/Berlin')):%F}"}
        firing = company.complete_both(parameters=today)
    result = run_dag(dag_in(code), **dates)
    assert company.received() == [firing], result
    [shown] = json.loads(*blocks("README.md", "json"))
    assert list(result.xcom("launch", "upstream_completions")[0]) == [
        *shown,
        *(["period"] if "period=" in code else []),
    ]


def test_the_smoke_test_for_a_managed_airflow(run_dag, company):
    [code] = blocks("docs/guides/managed-airflow.md", "python")
    result = run_dag(dag_in(code.replace("    JobCompletionSensor(", "    wait = JobCompletionSensor(")))
    assert result.states == {"wait": "skipped"}


def test_the_native_triggers_bundle_imports(xws, tmp_path, monkeypatch):
    page = "docs/guides/native-trigger.md"
    monkeypatch.chdir(tmp_path)
    Path("databricks.yml").write_text(*blocks(page, "yaml"))
    assert xws(*blocks(page, "console")[0].split()[2:]).code == 0
    assert "inputs" in Path("close.py").read_text()


@pytest.mark.parametrize("code", [code for page in QUOTING for code in blocks(page, "python")], ids=lambda c: c[-60:])
def test_a_recipe_is_quoted_from_an_example_that_runs(code):
    def bare(text):
        return re.sub(r"#.*|,?\s+", "", dedent(text))

    assert any(bare(code) in bare(path.read_text()) for path in (ROOT / "example_dags").glob("*.py"))


def test_the_alerts_guide_quotes_its_example_and_has_each_key_of_an_alert():
    page, words = "docs/guides/alerts.md", Words("close/wait", "")
    assert blocks(page, "python")[0] in dedent((ROOT / "example_dags/alerts.py").read_text().split("=1):\n")[1])
    keys = [*words.context(words.test("late", 0)), *get_args(AlertKind)]
    assert [key for key in keys if f"| `{key}` |" not in (ROOT / page).read_text()] == []


def test_the_emulators_opening_example():
    names = {}
    exec(blocks("docs/reference/emulator.md", "python")[0], names)
    assert [run.code for run in names["eu"].jobs[11].runs] == ["SUCCESS"]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("api", UpstreamArguments.model_fields),
        ("api", inspect.signature(JobCompletionSensor.__init__).parameters.keys() - {"self", "kwargs"}),
        ("api", inspect.signature(LaunchJobOperator.__init__).parameters.keys() - {"self", "kwargs"}),
        ("periods", [*PeriodArguments.model_fields, *SlotArguments.model_fields]),
        ("api", exceptions.__all__),
        ("configuration", [name for name, *_ in OPTIONS]),
        ("emulator", Fault.__members__),
    ],
    ids=["upstream", "sensor", "launch", "periods", "errors", "options", "faults"],
)
def test_the_reference_has_every_name(page, names):
    reference = (ROOT / f"docs/reference/{page}.md").read_text()
    assert [name for name in names if f"`{name}`" not in reference] == []


@pytest.mark.needs_airflow("3.1", reason="the page")
def test_the_http_reference_has_each_route_field_and_status_code():
    from airflow_provider_xws.ui.api import api

    spec, reference = api.openapi(), (ROOT / "docs/reference/http-api.md").read_text()
    names = [f"`{name}`" for name in spec["components"]["schemas"]["OrderInput"]["properties"]]
    for path, methods in spec["paths"].items():
        for method, operation in methods.items():
            names += [f"`{method.upper()} /xws/api{path}`", *(f"| {code} |" for code in operation["responses"])]
            names += [f"`{each['name']}`" for each in operation.get("parameters", ())]
    assert [name for name in names if name not in reference] == []


def test_links_lead_to_files():
    pages = [*ROOT.glob("*.md"), ROOT / "benchmarks/README.md", *(ROOT / "docs").rglob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
