"""From Databricks' own `job_completion` triggers, in a bundle or a job's JSON, to DAGs."""
