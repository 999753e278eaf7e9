"""Python imports this as it starts, in every process that has this folder on its PYTHONPATH."""

import loopback_guard

loopback_guard.install()
