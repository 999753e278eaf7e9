import re
from datetime import timedelta
from pathlib import Path

import pytest

from airflow_provider_xws.cli.check.live import PROBES
from airflow_provider_xws.testing import Quirks

HOUR = timedelta(hours=1)


@pytest.fixture
def live(xws, scene):
    """The results by assumption, for a workspace in which there is something to test most of them on."""

    def run(quirks):
        workspace, job = scene.eu, scene.eu_sales
        workspace.quirks = quirks
        robot = workspace.identity("robot@acme.example")
        scene.emulator.connect("acme", workspace, robot)
        job.grant(robot)
        job.complete(end=timedelta(days=-59))
        job.complete(start=-5 * HOUR, end=-4 * HOUR, parameters={"customer": "acme"})
        repaired = job.complete("RUN_EXECUTION_ERROR", start=-4 * HOUR, end=-3 * HOUR, message="acme broke")
        repaired.repair(at=-2 * HOUR)
        repaired.finish(at=-HOUR)
        job.start(at=-HOUR / 2)
        job.start(at=-HOUR / 3, state="BLOCKED")
        workspace.job(12, name="acme's secret").complete(end=-HOUR)
        outcome = xws("check", "--live", "--conn", "acme", "--json")

        assert not re.search(rf"acme|127\.0|\d{{3}}|{robot.token}", outcome.out + outcome.err)
        assert scene.methods() == {"GET"}
        return outcome.code, {line["assumption"]: line["result"] for line in outcome.json}

    return run


def test_the_assumptions_hold_in_the_emulator(live):
    assert live(Quirks()) == (0, dict.fromkeys(PROBES, "holds") | {"native-parameter": "untested"})


@pytest.mark.parametrize(
    ("quirk", "assumption"),
    [
        ("no_date_header", "date-header"),
        ("active_only_omits_waiting", "active-includes-waiting"),
        ("active_only_ignores_start_time_to", "active-filters-by-start"),
        ("listing_shows_forbidden_jobs", "listing-respects-permissions"),
        ("runs_have_no_name", "run-has-job-name"),
        ("repair_moves_start_time", "repair-keeps-start"),
    ],
)
def test_a_workspace_that_differs_is_found_out(live, quirk, assumption):
    code, results = live(Quirks(**{quirk: True}))
    assert (code, [name for name, result in results.items() if result == "differs"]) == (1, [assumption])


def test_an_empty_workspace_confirms_little(xws, scene):
    outcome = xws("check", "--live", "--conn", "eu", "--json")
    assert [line["assumption"] for line in outcome.json if line["result"] != "untested"] == [
        "date-header",
        "missing-is-refused",
    ]


def test_an_unknown_code_is_counted_and_not_quoted(xws, scene):
    scene.eu_sales.complete("ACME_ERROR")
    shown = xws("check", "--live", "--conn", "eu").out
    assert re.search("known-codes +differs +0 of 1", shown)
    assert "ACME" not in shown


def test_a_failed_login_names_nothing(xws, scene):
    outcome = xws("check", "--live", "--conn", "acme")
    assert outcome.code == 3
    assert "acme" not in outcome.out + outcome.err


def test_the_page_of_assumptions_explains_every_line():
    page = (Path(__file__).parents[2] / "docs/background/assumptions.md").read_text(encoding="utf-8")
    assert [name for name in PROBES if f"`{name}`" not in page] == []
