"""The Barriers page in Airflow's UI."""
