PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: setup demo test test-interop lint generate bench

setup: .venv/dev

# The demo installs only what a user would.
.venv/run: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) -e .
	touch $@

.venv/dev: .venv/run
	$(PIP) -e '.[dev]'
	touch $@

demo: .venv/run
	@$(BIN)/python examples/demo.py

test: setup
	$(BIN)/pytest

test-interop: setup
	$(BIN)/pytest -m interop

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	$(BIN)/python -m tools.generate --check

# The compiled protos, the JSON Schemas and the reference pages.
generate: setup
	$(BIN)/python -m tools.generate

bench: .venv/run
	$(BIN)/python -m benchmarks
