"""What each task's arguments tell by themselves, with no workspace and no database."""

from collections.abc import Iterator

from airflow_provider_xws.cli.check.calendars import calendar_remarks
from airflow_provider_xws.cli.check.findings import Finding
from airflow_provider_xws.cli.subjects import Subjects


def check_arguments(subjects: Subjects, now_ms: int) -> Iterator[Finding]:
    for waiter in subjects.waiters:
        yield from (Finding("warning", waiter.name, "arguments", doubt) for doubt in waiter.arguments.doubts())
        remarks = calendar_remarks(waiter.arguments.barrier(), now_ms)
        yield from (Finding(result, waiter.name, subject, detail) for subject, (result, detail) in remarks)
    for launcher in subjects.launchers:
        yield from (Finding("warning", launcher.name, "arguments", doubt) for doubt in launcher.doubts)
    yield from (Finding("failed", name, "arguments", why) for name, why in subjects.faults.items())
    unknown = {name: why for name, why in subjects.unread.items() if name not in subjects.faults}
    yield from (Finding("unchecked", name, "arguments", why) for name, why in unknown.items())
    yield from (Finding("failed", None, f"file {path!r}", why) for path, why in subjects.unloaded.items())


def sound_tasks(subjects: Subjects) -> Iterator[Finding]:
    """So that a check with no workspace still says what it has read."""
    names = [task.name for task in subjects.waiters] + [task.name for task in subjects.launchers]
    return (Finding("ok", name, "arguments", "they are well formed.") for name in names if name not in subjects.faults)
