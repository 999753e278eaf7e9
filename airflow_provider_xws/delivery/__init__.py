"""Once and only once: the claim, the doorbell and the launch, over a plain store. No Airflow."""
