bundle:
  name: shop

include:
  - resources/*.yml

variables:
  workspace_id:
    default: "333"
  sales:
    type: complex
    default: {workspace_id: "111", job_id: "10"}
  rates_job:
    default: "5"
    lookup: {job: Exchange rates}

targets:
  dev:
    mode: development
  prod:
    default: true
    mode: production
    presets:
      name_prefix: "[prod] "
    variables:
      sales: {workspace_id: "111", job_id: "11"}
