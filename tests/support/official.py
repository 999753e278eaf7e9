"""The official operator, which the Databricks provider of Airflow 3.0 cannot import without FAB's."""

from tests.support.versions import left_out_unless

try:
    from airflow.providers.databricks.operators.databricks import DatabricksRunNowOperator
except ModuleNotFoundError as error:
    if error.name != "flask_appbuilder":
        raise
    DatabricksRunNowOperator = None

needs_official_operator = left_out_unless(DatabricksRunNowOperator, "its official operator needs FAB")
