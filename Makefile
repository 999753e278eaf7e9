PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints/airflow-3.3.txt
BIN := $(VENV)/bin

.PHONY: bench docs test quick-test real-test outage-test simulation browser-test crash-test minilake-test lint demo

# A real Airflow keeps two cores busy, so those tests run one at a time.
test: lint quick-test real-test

quick-test: $(VENV)/installed
	$(BIN)/pytest -m "not real_airflow" --numprocesses auto --maxprocesses 4 --dist worksteal

real-test: $(VENV)/installed
	$(BIN)/pytest -m real_airflow --ignore=tests/real/test_outage.py

# It waits out a deadline and a minute more, so only `make matrix` runs it.
outage-test: $(VENV)/installed
	$(BIN)/pytest tests/real/test_outage.py

# Starts PostgreSQL on loopback in a scratch folder, and removes it afterwards. Needs Debian's postgresql package.
crash-test: $(VENV)/installed
	$(BIN)/pytest tests/crash -rA --show-capture=stdout

# Needs `chromium` on PATH. Playwright drives that one, and downloads no browser.
browser-test: $(VENV)/playwright-installed
	$(BIN)/pytest tests/browser

# The FAB auth manager has a folder of its own, since every Airflow would load its provider.
.PHONY: fab-test
fab-test: $(VENV)/playwright-installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --no-deps --target $(VENV)/fab \
		--requirement constraints/fab.txt
	XWS_FAB_FOLDER=$(abspath $(VENV)/fab) $(BIN)/pytest tests/fab/test_stock_roles.py

$(VENV)/playwright-installed: $(VENV)/installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint $(CONSTRAINTS) --editable ".[browser-test]"
	touch $@

# `make test` runs the first 200 seeds.
FIRST_SEED ?= 0
SEEDS ?= 10000
PROCESSES ?= 2
simulation: $(VENV)/installed
	$(BIN)/python -m tests.simulation --first $(FIRST_SEED) --count $(SEEDS) --processes $(PROCESSES)
	$(BIN)/python -m tests.simulation.periods --first $(FIRST_SEED) --count $(SEEDS) --processes $(PROCESSES)
	$(BIN)/python -m tests.simulation.repairs --first $(FIRST_SEED) --count $(SEEDS) --processes $(PROCESSES)

# minilake is a Databricks API server that others wrote. It has an environment of its own.
minilake-test: $(VENV)/installed
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-minilake
	$(BIN)/uv pip install --quiet --python .venv-minilake/bin/python --constraint constraints/minilake.txt minilake
	MINILAKE_PYTHON=.venv-minilake/bin/python $(BIN)/pytest tests/minilake

# About two hours, on a machine that does nothing else. ONLY="quiet imports" picks scenarios.
bench: $(VENV)/playwright-installed
	$(BIN)/python -m benchmarks $(ONLY)

lint: $(VENV)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site with search, in build/docs. A warning or a broken link fails it.
docs: $(VENV)/installed
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-docs
	$(BIN)/uv pip install --quiet --python .venv-docs/bin/python --constraint constraints/docs.txt mkdocs-material
	NO_MKDOCS_2_WARNING=1 .venv-docs/bin/mkdocs build --config-file docs/site/mkdocs.yml

demo: $(VENV)/installed
	$(BIN)/xws demo

# Without bytecode, each of Airflow's processes would compile thousands of modules as it starts.
# dag-factory has a folder of its own, since every Airflow would load its plugin, which reports to its makers.
$(VENV)/installed: pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint $(CONSTRAINTS) --editable ".[dev]"
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint $(CONSTRAINTS) --no-deps --target $(VENV)/dag-factory dag-factory
	touch $@

# The other Airflows, each in an environment of its own. docs/reference/compatibility.md says what runs where.
OTHERS := 2.11 3.0 3.1 3.2 3.4
PYTHON_FOR_2.11 := 3.11
PYTHON_FOR_3.0 := 3.12
PYTHON_FOR_3.1 := 3.12
PYTHON_FOR_3.2 := 3.13
PYTHON_FOR_3.4 := 3.13
# There is no `apache-airflow` 3.4 yet, only its parts, so that file is installed as it stands.
INSTALL_3.4 := --no-deps --requirement constraints/airflow-3.4.txt
STORE_TESTS := tests/airflow_io tests/ui tests/cli/test_reset.py tests/tasks/test_claim.py tests/tasks/test_parsing.py
VERSION_TESTS := tests/airflow_io tests/ui tests/cli tests/tasks tests/formats tests/jobs_api tests/harness \
	tests/testing/test_dags.py
# Slow, and hardly touched by Airflow's version. `make matrix` runs them on each.
SAME_ON_ALL := tests/cli/test_import_bundles.py tests/cli/test_long_history.py tests/cli/test_order_refusals.py \
	tests/cli/test_orders.py tests/cli/test_patterns.py tests/cli/test_replay_periods.py tests/tasks/test_examples.py \
	tests/tasks/test_odd_replies.py tests/tasks/test_scopes.py
PYTEST_OPTIONS := --quiet -m "not real_airflow" --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: matrix upgrade-test install-test install-demos
.PRECIOUS: .venv-%/installed
# These environments compile just the modules that they use, as they first do.
unexport PYTHONDONTWRITEBYTECODE

matrix: test outage-test $(OTHERS:%=matrix-%) upgrade-test fab-test deployment-test install-demos

matrix-%: .venv-%/installed
	.venv-$*/bin/pytest $(PYTEST_OPTIONS)
	.venv-$*/bin/pytest -m real_airflow

# CI has no time for the command line on 3.4 as well.
test-3.4: VERSION_TESTS := $(filter-out tests/cli,$(VERSION_TESTS)) tests/cli/test_reset.py

test-%: .venv-%/installed
	.venv-$*/bin/pytest $(PYTEST_OPTIONS) $(VERSION_TESTS) $(SAME_ON_ALL:%=--ignore=%)

stores-%: .venv-%/installed
	.venv-$*/bin/pytest $(PYTEST_OPTIONS) $(STORE_TESTS)

main-job-%: .venv-%/installed
	.venv-$*/bin/pytest tests/real/test_main_job.py tests/real/test_airflow_3_4.py

upgrade-test: $(VENV)/installed .venv-3.2/installed
	XWS_OLD_PYTHON=$(CURDIR)/.venv-3.2/bin/python $(BIN)/pytest tests/upgrade

install-test: $(VENV)/installed
	.ci/install-test $(BIN)/uv $(CONSTRAINTS)

install-demos: $(VENV)/installed
	.ci/install-test $(BIN)/uv $(CONSTRAINTS) wheel sdist git

# Airflow as companies run it. These need micromamba, a C compiler and Debian's postgresql package.
SERVERS := $(CURDIR)/.venv-servers
.PHONY: deployment-test mysql-test celery-test teams-test
deployment-test: mysql-test celery-test teams-test

mysql-test celery-test: %-test: .venv-deployments/installed
	XWS_SERVERS=$(SERVERS)/bin .venv-deployments/bin/pytest tests/deployments/test_$*.py

teams-test: $(VENV)/installed .venv-3.2/installed
	$(BIN)/pytest tests/deployments/test_teams.py
	.venv-3.2/bin/pytest tests/deployments/test_teams.py

# mysqlclient is built against this folder's library, so no other clone may get it from the cache.
.venv-deployments/installed: pyproject.toml $(CONSTRAINTS) constraints/deployments.txt .venv-servers/installed | $(VENV)/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-deployments
	MYSQLCLIENT_CFLAGS="-I$(SERVERS)/include/mariadb" \
	MYSQLCLIENT_LDFLAGS="-L$(SERVERS)/lib/mariadb -Wl,-rpath,$(SERVERS)/lib/mariadb -lmariadb" \
	$(BIN)/uv pip install --quiet --no-cache --python .venv-deployments/bin/python --constraint constraints/deployments.txt mysqlclient
	$(BIN)/uv pip install --quiet --python .venv-deployments/bin/python --constraint $(CONSTRAINTS) \
		--requirement constraints/deployments.txt --editable ".[dev]"
	touch $@

.venv-servers/installed: constraints/servers.txt
	@command -v micromamba >/dev/null || { \
		echo "MySQL and Redis are installed with micromamba, which was not found. Put it on PATH." >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(SERVERS) --override-channels --channel conda-forge --file $<
	touch $@

# PYENV_VERSION lets pyenv's shims answer, and means nothing where there are none.
.venv-%/installed: pyproject.toml constraints/airflow-%.txt | $(VENV)/installed
	@python=$$(PYENV_VERSION=$(PYTHON_FOR_$*) $(BIN)/uv python find --system --no-project $(PYTHON_FOR_$*)) || { \
		echo "Airflow $* is tested on Python $(PYTHON_FOR_$*), which was not found. Put it on PATH, or run:" \
			"$(BIN)/uv python install $(PYTHON_FOR_$*)" >&2; exit 1; }; \
	$(BIN)/uv venv --quiet --clear --python "$$python" .venv-$*
	$(BIN)/uv pip install --quiet --python .venv-$*/bin/python --constraint constraints/airflow-$*.txt $(INSTALL_$*) \
		--editable ".[dev]"
	touch $@
