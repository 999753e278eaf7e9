resources:
  jobs:
    ingest:
      name: Ingest
      tasks:
        - task_key: main
          notebook_task: {notebook_path: ../src/ingest.py}
