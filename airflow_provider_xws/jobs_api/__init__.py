"""The Databricks Jobs API: HTTP, retries, pacing and payloads. Nothing here knows Airflow."""
