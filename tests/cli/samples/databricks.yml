bundle:
  name: finance

variables:
  eu_workspace:
    description: The workspace of the European sales job
    default: 111
  us_sales_job:
    default: "21"

targets:
  staging:
    mode: development
  prod:
    default: true
    variables:
      us_sales_job: "22"

resources:
  jobs:
    close:
      name: Clôture ${bundle.target}
      parameters:
        - name: inputs
          default: "{{job.trigger.job_completion.completed_jobs}}"
      trigger:
        pause_status: UNPAUSED
        job_completion:
          if_status: SUCCESS
          jobs:
            - workspace_id: ${var.eu_workspace}
              job_id: "11"
            - workspace_id: "222"
              job_id: ${var.us_sales_job}
      tasks:
        - task_key: main
          notebook_task:
            notebook_path: ${workspace.file_path}/close.py
    tidy:
      name: Tidy up
      schedule:
        quartz_cron_expression: 0 0 3 * * ?
        timezone_id: UTC
