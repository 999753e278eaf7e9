"""From what a DAG author writes to a `Barrier`."""
