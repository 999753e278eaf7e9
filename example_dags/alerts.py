"""Close each day, and tell Slack when a day is at risk or late."""

from datetime import UTC, datetime

from airflow import DAG
from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator, Upstream

with DAG("alerts", schedule="@continuous", start_date=datetime(2026, 1, 1, tzinfo=UTC), max_active_runs=1):
    wait = JobCompletionSensor(
        task_id="wait",
        period="day",
        timezone="Europe/Berlin",
        due="D+1 07:00",
        jobs=[
            Upstream(databricks_conn_id="eu", job_name="sales", date_from="business_date"),
            Upstream(databricks_conn_id="us", job_name="rates", date_from="business_date"),
        ],
        on_alert=(SlackWebhookNotifier, {"slack_webhook_conn_id": "slack_default", "text": "{{ alert.text }}"}),
    )
    wait >> LaunchJobOperator(
        task_id="launch", databricks_conn_id="finance", job_name="close", period_parameter="business_date"
    )
