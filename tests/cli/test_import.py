import io
import json
import runpy
import sys
from datetime import timedelta

import pytest
import yaml

from tests.cli.dag_source import calls
from tests.cli.scene import BUNDLE, CONNECTIONS, JOB_JSON

TEXT = BUNDLE.read_text(encoding="utf-8")
JOBS = [{"workspace_id": 111, "job_id": 11}, {"workspace_id": 222, "job_id": 22}]


@pytest.fixture
def import_text(xws, tmp_path):
    def run(text, *options, name="databricks.yml"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return xws("import", tmp_path / name, *options)

    return run


def edited(*replacements):
    text = TEXT
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def test_a_bundle_gives_the_arguments_of_its_default_target(xws):
    code, source, said = xws("import", BUNDLE)

    assert code == 0
    workspaces = {111: "databricks_111", 222: "databricks_222"}
    assert calls(source, "JobCompletionSensor") == [
        {"task_id": "wait", "workspaces": workspaces, "jobs": JOBS, "if_status": "SUCCESS"}
    ]
    [launch] = calls(source, "LaunchJobOperator")
    assert (launch["job_name"], launch["parameter_name"]) == ("Clôture prod", "inputs")
    assert "is_paused_upon_creation" not in source
    assert "databricks_111, databricks_222, databricks_default" in said


def test_an_imported_bundle_runs_and_its_names_stay_data(import_text, scene, run_dag, tmp_path):
    name = 'x"""\'); import os #\n{{ 7 * 7 }} {% if %} {# \\ \x1b'
    value = "{{job.start_time.iso_date}}"
    close = scene.finance.job(98, name=name, run_duration=0)
    overrides = f"overrides: {{job_parameters: {{day: '{value}'}}}}"
    text = edited("Clôture ${bundle.target}", json.dumps(name), "pause_status: UNPAUSED", overrides)
    assert import_text(text, *CONNECTIONS, "-o", tmp_path / "made.py").code == 0
    scene.finance.quirks = type(scene.finance.quirks)(references_stay_literal=True)
    scene.eu_sales.complete(end=timedelta(hours=-1))
    runs = []

    def complete_both(trigger):
        runs.extend([] if runs else [scene.eu_sales.complete(), scene.us_sales.complete()])

    dag = runpy.run_path(str(tmp_path / "made.py"))["wait"].dag
    dag.get_task("wait").poke_interval = 0.1
    result = run_dag(dag, on_defer=complete_both)

    assert result.state == "success", result
    [launched] = close.launched
    assert [entry["run_id"] for entry in json.loads(launched.parameters["inputs"])] == [str(r.run_id) for r in runs]
    assert launched.parameters["day"] == value


def with_triggers_list():
    bundle = yaml.safe_load(TEXT)
    job = bundle["resources"]["jobs"]["close"]
    job["triggers"] = [job.pop("trigger")]
    return yaml.safe_dump(bundle)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(b"\xef\xbb\xbf" + TEXT.encode(), id="byte-order mark"),
        pytest.param(TEXT.encode("utf-16"), id="UTF-16"),
        pytest.param(TEXT.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(f"---\n{TEXT}\n---\n", id="document markers"),
        pytest.param(edited('"11"', "11", '"222"', "222"), id="numbers"),
        pytest.param(edited('"11"', "011", '"222"', '" 222 "'), id="not octal"),
        pytest.param(edited("SUCCESS", "Success", "UNPAUSED", "unpaused"), id="letter case"),
        pytest.param(edited("if_status: SUCCESS", "", "pause_status: UNPAUSED", ""), id="defaults"),
        pytest.param(
            "x: &us {workspace_id: 222, job_id: 5}\ny: &eleven 11\n"
            + edited('workspace_id: "222"', "<<: *us", '"11"', "*eleven"),
            id="anchors",
        ),
        pytest.param(
            edited(
                "variables:\n  eu_",
                "variables:\n  places: {type: complex, default: {us: [222]}}\n  eu_",
                '"222"',
                "${var.places.us[0]}",
            ),
            id="complex variable",
        ),
        pytest.param(with_triggers_list(), id="triggers"),
    ],
)
def test_ordinary_variants_give_the_same_dag(xws, import_text, text):
    assert import_text(text) == xws("import", BUNDLE)


def test_the_dag_is_utf_8_in_any_locale(xws, monkeypatch):
    expected = xws("import", BUNDLE).out.encode()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    xws("import", BUNDLE)
    assert sys.stdout.buffer.getvalue() == expected


def test_included_files_are_followed(xws, import_text, tmp_path):
    head, resources = TEXT.split("resources:\n")
    (tmp_path / "resources").mkdir()
    (tmp_path / "resources" / "close.job.yml").write_text(f"resources:\n{resources}", encoding="utf-8")

    assert import_text(f"{head}include: [resources/*.yml]") == xws("import", BUNDLE)


@pytest.mark.parametrize("pattern", ["local.env", "'*'"])
def test_an_include_of_another_kind_is_refused_by_name_and_never_quoted(import_text, tmp_path, pattern):
    (tmp_path / "local.env").write_text("TOKEN=not-for-the-terminal\n")
    code, out, err = import_text(f"{TEXT}include: [{pattern}]")

    assert (code, out) == (2, "")
    assert "'local.env' is not .yml, .yaml or .json" in err
    assert "not-for-the-terminal" not in err


def test_a_target_overrides_the_job(import_text):
    override = "    resources: {jobs: {close: {trigger: {pause_status: PAUSED}}}}\n    presets: {name_prefix: 'p_'}\n"
    source = import_text(edited("    default: true\n", f"    default: true\n{override}")).out

    assert calls(source, "DAG")[0]["is_paused_upon_creation"]
    assert calls(source, "LaunchJobOperator")[0]["job_name"] == "p_Clôture prod"


def test_a_development_target_needs_the_jobs_id(xws):
    assert "--set resources.jobs.close.id=ID" in xws("import", BUNDLE, "-t", "staging").err

    source = xws("import", BUNDLE, "-t", "staging", "--set", "resources.jobs.close.id=99").out
    assert calls(source, "LaunchJobOperator")[0]["job_id"] == 99
    assert calls(source, "JobCompletionSensor")[0]["jobs"][1]["job_id"] == 21


@pytest.mark.parametrize(
    "reshape",
    [
        lambda job: [job],
        lambda job: {"jobs": [job, {"job_id": 5, "settings": {"name": "other"}}]},
        lambda job: {"job_id": "99", "new_settings": job["settings"]},
    ],
)
def test_job_json_in_each_of_the_apis_shapes(xws, import_text, reshape):
    code, source, _ = xws("import", JOB_JSON)
    assert code == 0
    assert calls(source, "DAG")[0]["is_paused_upon_creation"]
    assert calls(source, "JobCompletionSensor")[0]["if_status"] == "DONE"
    assert calls(source, "LaunchJobOperator")[0]["job_id"] == 99

    decomposed = JOB_JSON.read_text(encoding="utf-8").replace("ô", "o\u0302")
    text = json.dumps(reshape(json.loads(decomposed)), indent="\t")
    assert import_text(text.encode("utf-8-sig"), name="JOB.JSON").out == source


def test_each_trigger_of_each_job_is_a_dag(import_text):
    def trigger(*job_ids):
        return {"job_completion": {"if_status": "failed", "jobs": [{"workspace_id": 1, "job_id": i} for i in job_ids]}}

    jobs = {
        "a": {"name": "A", "triggers": [trigger(1), trigger(2), {"file_arrival": {"url": "/x"}}]},
        "b": {"name": "B", "trigger": trigger(3, 4)},
    }
    code, source, said = import_text(yaml.safe_dump({"resources": {"jobs": jobs}}))

    assert code == 0
    assert [dag["dag_id"] for dag in calls(source, "DAG")] == ["a", "a_2", "b"]
    assert [wait.get("require") for wait in calls(source, "JobCompletionSensor")] == [None, None, "all"]
    assert {launch["parameter_name"] for launch in calls(source, "LaunchJobOperator")} == {None}
    assert "file_arrival" in said


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("pause_status: UNPAUSED", "sql_condition: {warehouse_id: w}", "sql_condition"),
        ("pause_status: UNPAUSED", '"odd\\nimport os": 1', "odd import os"),
        (
            "${workspace.file_path}/close.py",
            "'{{job.trigger.job_completion.completed_jobs}}'",
            "tasks[0].notebook_task",
        ),
    ],
)
def test_what_is_not_carried_over_is_named_and_pauses_the_dag(import_text, old, new, named):
    code, source, said = import_text(edited(old, new))

    assert code == 1
    assert f"Not carried over: {named}" in said
    assert f"# TODO: not carried over: {named}" in source
    assert calls(source, "DAG")[0]["is_paused_upon_creation"]


def test_every_unresolved_reference_is_named_and_can_be_set(import_text):
    text = edited('"11"', "${resources.pipelines.tidy.id}", "    default: 111\n", "")
    code, source, said = import_text(text)

    assert (code, source) == (2, "")
    assert "line 30: ${var.eu_workspace} has no default" in said
    assert "line 31: ${resources.pipelines.tidy.id} is known only to Databricks" in said
    source = import_text(text, "--set", "var.eu_workspace=111", "--set", "${resources.pipelines.tidy.id}=11").out
    assert calls(source, "JobCompletionSensor")[0]["jobs"] == JOBS


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 10))


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("x.yml", edited("  name: finance", "\tname: finance"), "x.yml, line 2: this is not valid YAML"),
        ("x.yml", TEXT.encode("cp1252"), "x.yml, line 22: this is not text"),
        ("x.yml", edited("SUCCESS", "SUCCES"), "line 29: if_status: 'SUCCES' is not one of"),
        ("x.yml", edited("if_status", "if_staus"), "line 29: unknown key 'if_staus'. Did you mean 'if_status'?"),
        ("x.yml", edited("UNPAUSED", "no"), "line 27: pause_status: 'no' is not one of"),
        ("x.yml", edited('"11"', "1.1e1"), "line 32: job_id: '1.1e1' is not a positive integer"),
        ("x.yml", edited('job_id: "11"', ""), "line 31: job_id is missing"),
        ("x.yml", edited('"11"', "22", "default: 111", "default: 222"), "job 22 is already jobs[0]"),
        ("x.yml", edited("default: 111", "default: ${var.eu_workspace}"), "refers to itself"),
        ("x.yml", edited("default: 111", "lookup: {job: sales}"), "is looked up in the workspace"),
        ("x.yml", edited("default: true", "mode: production"), "Give --target: prod, staging"),
        ("x.yml", f"{TEXT}include: [gone.yml]", "'gone.yml' does not exist"),
        ("x.yml", f"{TEXT}---\na: b", "a second YAML document"),
        ("x.yml", "resources: {jobs: [a]}", "line 1: expected keys with values, but found a list"),
        ("x.yml", edited("  name: finance", "\tname: finance"), "The line starts '\\tname: finance'"),
        ("x.yml", edited("targets:", "environments:"), "Rename it to `targets`"),
        ("x.yml", "name: close", "no job has job_completion"),
        ("x.json", "", "the file is empty"),
        ("x.json", '{\n"a": 1,\n}', "this is not valid JSON"),
        ("x.json", '{"name": "a", "trigger": {"job_completion": {"jobs": 5}}}', "at trigger.job_completion.jobs"),
        ("x.yml", "#" * 4_000_001, "limit of 4,000,000 bytes"),
        ("x.yml", "[" * 60 + "]" * 60, "limit of 50 levels"),
        ("x.json", "[" * 100_000, "limit of 50 levels"),
        ("x.yml", "a: &a [*a]", "limit of 50 levels"),
        ("x.yml", "a: &a x\nb: [" + "*a," * 1001 + "]", "line 2: the file is past the limit of 1,000 aliases"),
        ("x.yml", LAUGHS, "limit of 100,000 values"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_by_name(import_text, name, text, said):
    outcome = import_text(text, name=name)

    assert (outcome.code, outcome.out) == (2, "")
    assert name in outcome.err
    assert said in outcome.err


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["-t", "prd"], "Did you mean 'prod'?"),
        (["--set", "var.eu_workspce=1"], "no trigger needs this"),
        (["--set", "resources.jobs.tidy.id=1"], "no trigger needs this"),
        (["--workspace", "112=eu"], "no trigger waits for that workspace"),
        (["--workspace", "eu=111"], "as in 1234567890=eu"),
        (["-o", BUNDLE], "File exists"),
    ],
)
def test_a_wrong_option_is_refused(xws, options, said):
    outcome = xws("import", BUNDLE, *options)
    assert (outcome.code, outcome.out) == (2, "")
    assert said in outcome.err
