PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-quick lint

install: .venv/installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed-demo

.venv/installed-demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

demo: .venv/installed-demo
	$(BIN)/lapfed run demo --engine flower

test: install
	$(BIN)/pytest

test-quick: install
	$(BIN)/pytest -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict lapfed strategies clients
