PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: run check lint test gpu-check

run: $(READY)
	@$(BIN)/compiletui

check: lint test

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: $(READY)
	$(BIN)/python -m pytest -n 2 --dist loadgroup

# The second set uses the GPU in pytest's own process, which the first would rightly report.
gpu-check: $(READY)
	$(BIN)/python -m pytest -m gpu tests/gpu
	$(BIN)/python -m pytest -m gpu --ignore tests/gpu

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@
