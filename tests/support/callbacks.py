"""Callbacks for `on_alert`, which a triggerer can import. Each notes what it was given, and on which thread."""

import sys
import threading

from airflow.providers.common.compat.notifier import BaseNotifier

from airflow_provider_xws.airflow_io.compat import BaseHook

calls = []  # (what it said, the thread's name)
then = []  # what happens after each call
released = threading.Event()


def said():
    return [text for text, _ in calls]


def _note(text):
    calls.append((text, threading.current_thread().name))
    for step in then:
        step()


def page(context, team="data"):
    _note(f"{team} {context['alert']['kind']}")


async def page_async(team="data", **kwargs):
    page(kwargs["context"], team)


def beep():
    _note("beep")


def keep(context):
    _note(context["alert"])


def hang():
    _note("hanging")
    released.wait(60)


def leave():
    sys.exit(1)


async def leave_async():
    sys.exit(1)


def blurt(api_key="", conn_id=None):
    password = BaseHook.get_connection(conn_id).password if conn_id else ""
    raise PermissionError(f"refused {api_key} {password} at https://hooks.example/T0/hunter2")


class Pager(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, text="data {{ alert.kind }}"):
        super().__init__()
        self.text = text

    def notify(self, context):
        _note(self.text)

    async def async_notify(self, context):
        _note(self.text)


class LoudPager(Pager):
    def notify(self, context):
        _note(self.text.upper())


class NoNotifier:
    def __call__(self, context):
        page(context)
