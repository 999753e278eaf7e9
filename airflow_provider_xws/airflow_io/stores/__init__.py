"""Where state lives: in Airflow's state stores, or in Variables."""
