"""`xws import` reads a bundle as Databricks' CLI would deploy it, or refuses."""

import json
import os
import runpy
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from airflow_provider_xws.airflow_io.compat import AIRFLOW
from tests.cli.dag_source import calls
from tests.cli.scene import JOB_JSON, SAMPLES

VALIDATED = (SAMPLES / "shop.validated.json").read_text()
ROOT, INGEST, REPORT = Path("databricks.yml"), Path("resources/ingest.yml"), Path("resources/report.yml")
PROD_SALES = 'sales: {workspace_id: "111", job_id: "11"}'
PIPE_IN = "Pipe in `databricks bundle validate -o json`"


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    """A copy of the sample bundle is the current folder."""
    monkeypatch.chdir(shutil.copytree(SAMPLES / "shop", tmp_path / "shop"))
    monkeypatch.setattr(sys, "stdin", None)
    for name in ("DATABRICKS_BUNDLE_ROOT", "DATABRICKS_BUNDLE_TARGET"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "shop"


@pytest.fixture
def pipe(monkeypatch):
    with ExitStack() as stack:

        def fill(text, encoding="utf-8"):
            reading, writing = os.pipe()
            os.write(writing, text.encode(encoding))
            os.close(writing)
            monkeypatch.setattr(sys, "stdin", stack.enter_context(os.fdopen(reading)))

        yield fill


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def override(target="prod", **values):
    write(f".databricks/bundle/{target}/variable-overrides.json", json.dumps(values))


def upstreams(outcome):
    assert outcome.code == 0, outcome.err
    [wait] = calls(outcome.out, "JobCompletionSensor")
    return [(job["workspace_id"], job.get("job_id") or job["job_name"]) for job in wait["jobs"]]


def launched(outcome):
    assert outcome.code == 0, outcome.err
    return [launch.get("job_id") or launch["job_name"] for launch in calls(outcome.out, "LaunchJobOperator")]


def refusal(outcome):
    assert (outcome.code, outcome.out) == (2, "")
    return outcome.err


@pytest.mark.parametrize("source", ["files", "validated"])
def test_the_dag_runs(xws, scene, run_dag, pipe, source):
    # The dag.test() of Airflow 2 renders a task again as it resumes, which no worker does.
    written = "Ingest {{ 7 * 7 }}" if AIRFLOW >= (3, 0) else "Ingest"
    name = f"[prod] {written}"
    edit(INGEST, "name: Ingest", f"name: {written}")
    if source == "validated":
        pipe(VALIDATED.replace("[prod] Ingest", name))
    jobs = [scene.finance.job(70, name=name), scene.eu_sales, scene.finance.job(77, name="Exchange rates")]
    report = scene.finance.job(71, name="[prod] Report", run_duration=0)
    unprefixed = scene.finance.job(72, name="Report", run_duration=0)
    connections = "--workspace", "111=eu", "--workspace", "333=finance", "--launch-conn", "finance"
    assert xws("import", "." if source == "files" else "-", *connections, "-o", "made.py").code == 0
    runs = []

    def complete_all(trigger):
        runs.extend([] if runs else [job.complete() for job in jobs])

    dag = runpy.run_path("made.py")["dag"]
    dag.get_task("wait").poke_interval = 0.1
    result = run_dag(dag, on_defer=complete_all)

    assert result.state == "success", result
    [run] = report.launched
    assert [entry["run_id"] for entry in json.loads(run.parameters["inputs"])] == [str(r.run_id) for r in runs]
    assert not unprefixed.launched


class TestTheOutputOfValidate:
    @pytest.mark.parametrize("path", ["beside_its_includes.json", "../elsewhere.json", "no_suffix"])
    def test_is_taken_as_it_is(self, xws, monkeypatch, path):
        monkeypatch.setenv("BUNDLE_VAR_workspace_id", "1")
        monkeypatch.setenv("DATABRICKS_BUNDLE_TARGET", "dev")
        outcome = xws("import", write(path, VALIDATED))

        assert upstreams(outcome) == [(333, "[prod] Ingest"), (111, 11), (333, 77)]
        assert launched(outcome) == ["[prod] Report"]

    @pytest.mark.parametrize(
        ("argv", "encoding"), [(["-"], "utf-8"), ([], "utf-8-sig"), (["-", "-t", "prod"], "utf-16")]
    )
    def test_can_be_piped_in(self, xws, pipe, argv, encoding):
        pipe(VALIDATED, encoding)
        assert xws("import", *argv).out == xws("import", write("v.json", VALIDATED)).out != ""

    def test_has_the_names_of_development_mode(self, xws, pipe):
        pipe(VALIDATED.replace("[prod] ", "[dev deployer] ").replace("production", "development"))
        assert launched(xws("import", "-")) == ["[dev deployer] Report"]

    def test_keeps_text_that_looks_like_a_reference(self, xws, pipe):
        pipe(VALIDATED.replace("] Report", "] Report ${day}"))
        assert launched(xws("import", "-")) == ["[prod] Report ${day}"]

    def test_with_ids_gives_ids(self, xws, pipe):
        summary = json.loads(VALIDATED)
        summary["resources"]["jobs"]["ingest"]["id"], summary["resources"]["jobs"]["report"]["id"] = "70", "71"
        pipe(json.dumps(summary))
        outcome = xws("import", "-")
        assert (upstreams(outcome)[0], launched(outcome)) == ((333, 70), [71])

    @pytest.mark.parametrize(
        "stop",
        [
            pytest.param(lambda b: None, id="before the prefix"),
            pytest.param(lambda b: b.update(presets={}, bundle={"target": "dev", "mode": "development"}), id="login"),
            pytest.param(lambda b: b.update(presets={"name_prefix": "${var.prefix}"}), id="before the variables"),
            pytest.param(lambda b: b.update(targets={"prod": {}}, bundle={"name": "shop"}), id="before the target"),
        ],
    )
    def test_is_refused_if_validate_stopped_early(self, xws, pipe, stop):
        bundle = json.loads(VALIDATED)
        for key, job in bundle["resources"]["jobs"].items():
            job["name"] = key.title()
            del job["deployment"]
        stop(bundle)
        pipe(json.dumps(bundle))
        assert "`databricks bundle validate` stopped" in refusal(xws("import", "-"))

    @pytest.mark.parametrize("option", [("--target", "dev"), ("--var", "workspace_id=1")])
    def test_cannot_be_changed(self, xws, pipe, option):
        pipe(VALIDATED)
        assert f"Give {option[0]} to `databricks bundle validate`" in refusal(xws("import", "-", *option))


class TestStandardInput:
    def test_an_empty_pipe_is_an_error_only_if_it_was_asked_for(self, xws, pipe):
        pipe("")
        assert "Standard input is empty" in refusal(xws("import", "-"))
        assert launched(xws("import")) == ["[prod] Report"]

    def test_takes_a_jobs_json_whose_text_stays_text(self, xws, pipe):
        pipe(json.dumps(json.loads(JOB_JSON.read_bytes())["settings"] | {"name": "${var.x} $${y}"}))
        assert launched(xws("import", "-")) == ["${var.x} $${y}"]

    def test_may_be_closed(self, xws):
        assert "Standard input is closed" in refusal(xws("import", "-"))

    def test_has_no_included_files(self, xws, pipe):
        pipe(ROOT.read_text())
        assert PIPE_IN in refusal(xws("import", "-"))


class TestAnUpstreamInTheSameBundle:
    def test_is_found_by_its_deployed_name(self, xws):
        assert upstreams(xws("import", "."))[0] == (333, "[prod] Ingest")

    def test_also_through_a_variable(self, xws):
        edit(ROOT, 'job_id: "11"', "job_id: '${resources.jobs.ingest.id}'")
        edit(REPORT, "${resources.jobs.ingest.id}", "4")
        assert upstreams(xws("import", "."))[1] == (111, "[prod] Ingest")

    def test_or_by_the_id_that_is_set(self, xws):
        assert upstreams(xws("import", ".", "--set", "resources.jobs.ingest.id=70"))[0] == (333, 70)

    def test_in_development_mode_needs_the_users_name(self, xws):
        said = refusal(xws("import", ".", "-t", "dev"))
        assert PIPE_IN in said
        assert "--set resources.jobs.ingest.id=ID" in said

        outcome = xws("import", ".", "-t", "dev", "--set", "workspace.current_user.short_name=me")
        assert (upstreams(outcome)[0], launched(outcome)) == ((333, "[dev me] Ingest"), ["[dev me] Report"])
        assert calls(outcome.out, "DAG")[0]["is_paused_upon_creation"]

    @pytest.mark.parametrize(
        ("path", "old", "new", "said"),
        [
            (REPORT, "jobs.ingest.id", "jobs.injest.id", "Did you mean 'ingest'?"),
            (REPORT, "${resources.jobs.ingest.id}", "1${resources.jobs.ingest.id}", "known only to Databricks"),
            (INGEST, "name: Ingest", "name: Report", "are both called '[prod] Report'"),
            (INGEST, "name: Ingest", "", "has no name"),
            (INGEST, "name: Ingest", "name: ${resources.jobs.ingest.name}", "refers to itself"),
            (INGEST, "name: Ingest", "name: ${bundle.git.branch}", PIPE_IN),
            (ROOT, "[prod] ", "${workspace.current_user.short_name} ", PIPE_IN),
            (ROOT, "include:", "python: {mutators: ['rename:all']}\ninclude:", PIPE_IN),
        ],
    )
    def test_is_refused_if_its_name_is_unknown_or_shared(self, xws, path, old, new, said):
        edit(path, old, new)
        assert said in refusal(xws("import", "."))


class TestAComplexVariable:
    @pytest.mark.parametrize(
        "written",
        [
            PROD_SALES,
            "sales: {default: {workspace_id: 111, job_id: 11}}",
            "sales: {type: complex, description: x, default: {workspace_id: 111, job_id: 11}}",
            "sales: {workspace_id: 111, job_id: 11, default: 9}",
        ],
    )
    def test_has_the_targets_value(self, xws, written):
        edit(ROOT, PROD_SALES, written)
        assert upstreams(xws("import", "."))[1] == (111, 11)

    def test_is_replaced_whole(self, xws):
        edit(ROOT, PROD_SALES, "sales: {job_id: 11}")
        assert "${var.sales.workspace_id} is not in the value of sales" in refusal(xws("import", "."))

    def test_can_be_a_list_in_another_file(self, xws):
        write(REPORT, "resources: {jobs: {r: {name: R, trigger: {job_completion: {jobs: '${var.all}'}}}}}")
        edit(ROOT, "variables:", "variables:\n  all: {type: complex, default: [{workspace_id: 1, job_id: 2}]}")
        jobs = "[{workspace_id: 3, job_id: '${resources.jobs.ingest.id}'}]"
        write("resources/prod.yml", f"targets: {{prod: {{variables: {{all: {jobs}}}}}}}")
        assert upstreams(xws("import", ".")) == [(3, "[prod] Ingest")]


class TestALookup:
    def test_beats_the_default_and_gives_a_name_without_the_prefix(self, xws):
        assert upstreams(xws("import", "."))[2] == (333, "Exchange rates")

    @pytest.mark.parametrize(
        ("written", "job"),
        [("rates_job: 8", 8), ("rates_job: {lookup: {job: 'Rates ${bundle.target}'}}", "Rates prod")],
    )
    def test_gives_way_to_the_target(self, xws, written, job):
        edit(ROOT, PROD_SALES, f"{PROD_SALES}\n      {written}")
        assert upstreams(xws("import", "."))[2] == (333, job)

    @pytest.mark.parametrize(
        ("path", "old", "new"),
        [(ROOT, "{job: Exchange", "{pipeline: Exchange"), (REPORT, "name: Report", "name: ${var.rates_job}")],
    )
    def test_of_anything_but_an_upstream_job_is_refused(self, xws, path, old, new):
        edit(path, old, new)
        assert f"${{var.rates_job}} is looked up in the workspace. {PIPE_IN}" in refusal(xws("import", "."))


class TestARepeatedKey:
    @pytest.mark.parametrize(
        ("path", "before", "first", "key"),
        [
            (REPORT, "      name: Report", "      name: Old", "name"),
            (REPORT, "      trigger:", "      trigger: {file_arrival: {url: /x}}", "trigger"),
            (REPORT, "          jobs:\n", "          jobs: []", "jobs"),
            (REPORT, "          default:", "          default: none", "default"),
            (REPORT, "resources:", "resources: {}", "resources"),
            (INGEST, "      name: Ingest", "      name: Old", "name"),
            (ROOT, '    default: "333"', "    default: 1", "default"),
            (ROOT, f"      {PROD_SALES}", "      sales: {}", "sales"),
            (ROOT, "      name_prefix:", "      name_prefix: old", "name_prefix"),
            (ROOT, "    default: true", "    default: false", "default"),
        ],
    )
    def test_that_the_dag_uses_has_its_last_value_and_a_warning(self, xws, path, before, first, key):
        expected = xws("import", ".").out
        edit(path, before, f"{first}\n{before}")
        code, source, said = xws("import", ".")

        assert (code, source) == (0, expected)
        [warning] = [line for line in said.splitlines() if "more than once" in line]
        assert f"{path}, line " in warning
        assert repr(key) in warning

    @pytest.mark.parametrize(
        ("path", "before", "first"),
        [
            (REPORT, "      tasks:", "      tasks: []"),
            (INGEST, "      tasks:", "      trigger: {a: b}\n      trigger: {c: d}"),
            (ROOT, "    default: {workspace_id", "    default: {}"),
        ],
    )
    def test_that_it_does_not_use_changes_nothing(self, xws, path, before, first):
        expected = xws("import", ".")
        edit(path, before, f"{first}\n{before}")
        assert xws("import", ".") == expected

    def test_in_json(self, xws):
        outcome = xws("import", write("job.json", JOB_JSON.read_text("utf-8").replace("99,", '1, "job_id": 98,')))
        assert launched(outcome) == [98]
        assert "'job_id' is given more than once" in outcome.err


class TestTheRoot:
    @pytest.mark.parametrize(
        ("folder", "argv"),
        [
            (".", [REPORT]),
            (".", ["."]),
            (".", []),
            ("resources", []),
            ("resources", ["report.yml"]),
            ("..", ["shop"]),
            ("..", ["shop/resources"]),
            ("..", ["shop" / REPORT]),
        ],
    )
    def test_is_found(self, xws, monkeypatch, folder, argv):
        expected = xws("import", ROOT)
        monkeypatch.chdir(folder)
        assert xws("import", *argv) == expected
        assert launched(expected) == ["[prod] Report"]

    @pytest.mark.parametrize("name", ["databricks.yaml", "bundle.yml"])
    def test_has_other_names_but_only_one(self, xws, name):
        shutil.copy(ROOT, name)
        assert "Keep one of them" in refusal(xws("import", "."))
        ROOT.unlink()
        assert launched(xws("import", REPORT)) == ["[prod] Report"]

    def test_and_the_target_can_come_from_the_environment(self, xws, monkeypatch, shop):
        monkeypatch.chdir("..")
        assert "There is no databricks.yml" in refusal(xws("import"))
        monkeypatch.setenv("DATABRICKS_BUNDLE_ROOT", "gone")
        assert "DATABRICKS_BUNDLE_ROOT: gone does not exist" in refusal(xws("import"))
        monkeypatch.setenv("DATABRICKS_BUNDLE_ROOT", str(shop))
        monkeypatch.setenv("DATABRICKS_BUNDLE_TARGET", "dev")
        assert "'dev' is in development mode" in refusal(xws("import"))
        assert "target is prod" in xws("import", "-t", "prod").err

    def test_may_include_a_file_outside_its_folder(self, xws):
        edit(ROOT, "include:", "include:\n  - ../common/*.yml")
        shared = write("../common/report.yml", REPORT.read_text())
        REPORT.unlink()
        assert launched(xws("import", shared)) == ["[prod] Report"]

    def test_reads_a_file_once_however_often_it_matches(self, xws):
        expected = xws("import", ".")
        edit(ROOT, "include:", "include:\n  - '*.yml'\n  - ./resources/../resources/report.yml")
        assert xws("import", ".") == expected

    def test_an_included_file_gives_only_its_own_jobs(self, xws):
        other = write("resources/other.yml", REPORT.read_text().replace("eport", "ecap"))
        assert launched(xws("import", other)) == ["[prod] Recap"]
        assert launched(xws("import", ".")) == ["[prod] Recap", "[prod] Report"]

    def test_an_included_file_of_variables_is_not_taken_for_a_job(self, xws):
        path = write("resources/variables.yml", "variables: {region: {default: eu}}")
        assert "no job has job_completion" in refusal(xws("import", path, "--target", "prod"))

    def test_a_file_that_no_root_includes_is_read_alone_with_a_warning(self, xws):
        trigger = "{job_completion: {jobs: [{workspace_id: 1, job_id: 2}]}}"
        path = write("drafts/job.yml", f"resources: {{jobs: {{r: {{name: R, trigger: {trigger}}}}}}}")
        alone, by_id = xws("import", path), xws("import", path, "--set", "resources.jobs.r.id=9")
        as_root = xws("import", path.rename("drafts/databricks.yml"))
        said = [
            (launched(each), "no databricks.yml includes this file" in each.err) for each in (alone, by_id, as_root)
        ]
        assert said == [(["R"], True), ([9], False), (["R"], False)]


class TestAVariablesValue:
    def test_each_source_beats_those_before_it(self, xws, monkeypatch):
        def workspace(*argv):
            outcome = xws("import", ".", *argv)
            return upstreams(outcome)[0][0], outcome.err.partition("taken from ")[2].partition("\n")[0]

        assert workspace() == (333, "")
        edit(ROOT, PROD_SALES, f"{PROD_SALES}\n      workspace_id: 1")
        override("dev", workspace_id=9)
        assert workspace() == (1, "")
        override(workspace_id=2, undeclared=9)
        assert workspace() == (2, f"{Path.cwd()}/.databricks/bundle/prod/variable-overrides.json, at workspace_id.")
        monkeypatch.setenv("BUNDLE_VAR_workspace_id", "3")
        assert workspace() == (3, "BUNDLE_VAR_workspace_id.")
        assert workspace("--var", "workspace_id=4") == workspace("--set", "var.workspace_id=4") == (4, "")

    def test_a_lookup_beats_only_the_file(self, xws, monkeypatch):
        override(rates_job=2)
        assert upstreams(xws("import", "."))[2] == (333, "Exchange rates")
        assert upstreams(xws("import", ".", "--var", "rates_job=4"))[2] == (333, 4)
        monkeypatch.setenv("BUNDLE_VAR_rates_job", "3")
        assert upstreams(xws("import", "."))[2] == (333, 3)

    def test_a_complex_one_comes_only_from_the_file(self, xws, monkeypatch):
        override(sales={"workspace_id": 1, "job_id": 2})
        assert upstreams(xws("import", REPORT))[1] == (1, 2)
        assert "--var sales: a complex variable" in refusal(xws("import", ".", "--var", "sales=1"))
        override(sales=1)
        assert "sales is complex" in refusal(xws("import", "."))
        monkeypatch.setenv("BUNDLE_VAR_sales", "{}")
        assert "BUNDLE_VAR_sales: a complex variable" in refusal(xws("import", "."))

    def test_var_takes_a_line_of_csv(self, xws):
        edit(ROOT, "variables:", "variables:\n  prefix: {}\n  unused: {}")
        edit(ROOT, "[prod] ", "${var.prefix}")
        outcome = xws("import", ".", '--var=workspace_id=4,"prefix=a=b, c "', "--var", "unused=")
        assert upstreams(outcome)[0] == (4, "a=b, c Ingest")

    @pytest.mark.parametrize(
        ("argv", "said"),
        [
            (["--var", "workspace=1"], "Did you mean 'workspace_id'?"),
            (["--var", "workspace_id=1", "--var", "workspace_id=2"], "given twice"),
            (["--var", "workspace_id=1", "--set", "var.workspace_id=2"], "given twice"),
            (["--var", "workspace_id=1,2"], "goes in double quotes"),
            (["--var", "workspace_id=eu"], "--var workspace_id: workspace_id: 'eu' is not a positive integer"),
        ],
    )
    def test_a_wrong_var_is_refused(self, xws, argv, said):
        assert said in refusal(xws("import", ".", *argv))

    def test_a_job_has_none(self, xws):
        assert "Drop --var" in refusal(xws("import", JOB_JSON, "--var", "a=1"))


def test_a_targets_parameters_are_merged_by_name(xws):
    target = "targets: {prod: {resources: {jobs: {report: {parameters: [%s]}}}}}"
    write("resources/prod.yml", target % "{name: inputs}")
    assert calls(xws("import", ".").out, "LaunchJobOperator")[0]["parameter_name"] == "inputs"
    write("resources/prod.yml", target % "{name: inputs, default: none}")
    assert calls(xws("import", ".").out, "LaunchJobOperator")[0]["parameter_name"] is None


def test_a_task_that_reads_the_trigger_through_a_variable_is_named(xws):
    edit(ROOT, "variables:", "variables:\n  done: {default: '{{job.trigger.job_completion.completed_jobs}}'}")
    edit(REPORT, "../src/report.py", "x, base_parameters: {done: '${var.done}'}")
    code, _, said = xws("import", ".")
    assert code == 1
    assert "Not carried over: tasks[0].notebook_task.base_parameters.done" in said


def test_a_name_can_hold_another_jobs_name_and_an_escaped_reference(xws):
    edit(REPORT, "name: Report", "name: After ${resources.jobs.ingest.name} $${day}")
    assert launched(xws("import", ".")) == ["[prod] After [prod] Ingest ${day}"]


def test_jobs_that_python_defines_are_not_missed_in_silence(xws):
    edit(ROOT, "include:", "python: {resources: ['jobs:load']}\ninclude:")
    assert PIPE_IN in xws("import", ".").err
    REPORT.unlink()
    assert PIPE_IN in refusal(xws("import", "."))


def test_a_no_break_space_stays_in_a_name_with_a_warning(xws):
    edit(ROOT, "[prod] ", "[prod]\\u00a0")
    outcome = xws("import", ".")
    assert launched(outcome) == ["[prod]\xa0Report"]
    assert "invisible character" in outcome.err
