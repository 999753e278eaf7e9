site_name: airflow-provider-xws
docs_dir: ..
site_dir: ../../build/docs
exclude_docs: /site/
hooks: [source_pages.py]

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # or each page would load fonts from Google
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

nav:
  - index.md
  - Start:
      - start/first-firing.md
      - start/your-workspaces.md
  - Guides:
      - guides/choosing.md
      - guides/business-dates.md
      - guides/group-close.md
      - guides/yaml.md
      - guides/alerts.md
      - guides/recipes.md
      - guides/native-trigger.md
      - guides/official-operator.md
      - guides/managed-airflow.md
      - guides/testing.md
      - guides/on-call.md
      - guides/platform-teams.md
      - guides/upgrading.md
  - Reference:
      - reference/api.md
      - reference/periods.md
      - reference/results.md
      - reference/launch.md
      - reference/connections.md
      - reference/configuration.md
      - reference/limits.md
      - reference/metrics.md
      - reference/lineage.md
      - reference/status.md
      - reference/cli.md
      - reference/http-api.md
      - reference/emulator.md
      - reference/state.md
      - reference/compatibility.md
      - reference/glossary.md
  - Background:
      - background/rules.md
      - guarantees.md
      - background/assumptions.md
      - background/comparison.md
      - background/performance.md
      - architecture.md
      - background/contributing.md
