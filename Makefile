PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints/airflow-3.3.txt
BIN := $(VENV)/bin

.PHONY: test lint demo

# A real Airflow keeps two cores busy, so those tests run one at a time.
test: lint
	$(BIN)/pytest -m "not real_airflow" --numprocesses auto --maxprocesses 4 --dist worksteal
	$(BIN)/pytest -m real_airflow

lint: $(VENV)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(VENV)/installed
	$(BIN)/xws demo

# Without bytecode, each of Airflow's processes would compile thousands of modules as it starts.
$(VENV)/installed: pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint $(CONSTRAINTS) --editable ".[dev]"
	touch $@
