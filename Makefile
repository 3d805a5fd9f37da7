PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: quickstart test lint format settings

quickstart: $(VENV)/.core
	$(BIN)/mvfa train --data sample --output_dir runs/sample --overwrite_output_dir
	$(BIN)/mvfa predict --model runs/sample --data sample --split test

test: $(VENV)/.dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

settings: $(VENV)/.dev
	$(BIN)/python tests/test_settings_page.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: setup.py constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: setup.py constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch $@
