"""A stand-in for a Slack webhook, on loopback."""

import json

from airflow_provider_xws.testing.emulator.messages import Reply
from tests.jobs_api.servers import Site

PATH = "/services/T0/B0/hunter2"


class Slack(Site):
    """It takes the place of the notifier's default connection."""

    def __init__(self, monkeypatch):
        super().__init__(lambda _: Reply(200, body=b"ok"))
        connection = {"conn_type": "slackwebhook", "password": self.url + PATH}
        monkeypatch.setenv("AIRFLOW_CONN_SLACK_DEFAULT", json.dumps(connection))

    def refuse(self):
        self.answer = lambda _: Reply(404, body=b"no_service")

    @property
    def texts(self):
        return [json.loads(request.body)["text"] for request in self.requests if request.path == PATH]
