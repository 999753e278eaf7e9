import io
import re
import subprocess
import sys

import pytest

from airflow_provider_xws.cli import VERBS, main, output
from tests.cli.scene import BUNDLE, HOSTILE


def test_help_lists_every_verb_without_importing_airflow():
    script = (
        "import sys; sys.modules['airflow'] = None\n"  # Makes any import of it fail.
        "from airflow_provider_xws.cli import main; main(['--help'])"
    )
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert all(verb in shown for verb in VERBS)


@pytest.mark.parametrize("argv", [[], ["dmeo"], ["demo", "--keep-everything"]])
def test_a_wrong_command_line_gets_the_usage(argv, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    assert "usage: xws" in capsys.readouterr().err


@pytest.mark.needs_airflow("3.2", reason="commands from providers")
def test_airflow_hands_its_line_and_the_exit_code_through(xws, capsys):
    from airflow.cli.cli_parser import get_parser

    def airflow(*argv):
        arguments = get_parser().parse_args(["xws", *argv])
        with pytest.raises(SystemExit) as stop:
            arguments.func(arguments)
        return stop.value.code, capsys.readouterr().out

    assert airflow("import", str(BUNDLE), "-t", "prod") == xws("import", BUNDLE)[:2]
    assert airflow("import", "gone.yml") == (2, "")
    assert airflow("--help")[1].startswith("usage: airflow xws [-h] COMMAND")


def test_foreign_text_is_neither_markup_nor_control_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    text = f"{HOSTILE} :smile: \x9b2J \u202e"
    output.say(text)
    output.warn(text)
    output.print_table([text], [[text], [output.Styled(text, "red")]])
    output.print_json(text)

    shown = "".join(capsys.readouterr())
    assert "\x1b[31m" in shown
    shown = re.sub(r"\x1b\[\d+m", "", shown)  # our own colours
    assert shown.count("[bold]<b>x</b>[/nothing]") == shown.count(":smile:") == 6
    assert shown.replace("\n", "").isprintable()


@pytest.mark.parametrize(("typed", "agreed"), [(" Yes\n", True), ("y", True), ("\n", False), ("", False)])
def test_only_a_yes_confirms(monkeypatch, typed, agreed):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    assert output.confirm("Really?") is agreed
