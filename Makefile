# Needs Python 3.11 or later, make and a C++ compiler. Each target installs what it lacks.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: serve test lint install

serve: .venv/.installed
	$(BIN)/clstance serve $(ARGS)

test: .venv/.installed-dev
	CLSTANCE_REQUIRE_KERNELS=1 $(BIN)/python -m pytest $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml setup.py constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.installed-dev: pyproject.toml setup.py constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev]"
	touch $@ .venv/.installed
