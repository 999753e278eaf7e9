resources:
  jobs:
    report:
      name: Report
      parameters:
        - name: inputs
          default: "{{job.trigger.job_completion.completed_jobs}}"
      trigger:
        job_completion:
          jobs:
            - workspace_id: ${var.workspace_id}
              job_id: ${resources.jobs.ingest.id}
            - workspace_id: ${var.sales.workspace_id}
              job_id: ${var.sales.job_id}
            - workspace_id: ${var.workspace_id}
              job_id: ${var.rates_job}
      tasks:
        - task_key: main
          notebook_task: {notebook_path: ../src/report.py}
