"""These tests need FAB, so they run only when their file is named, as `make fab-test` does."""

collect_ignore = ["test_stock_roles.py"]
