PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
INSTALLED := build/installed
PACKAGE := $(wildcard compiletui/*.py) compiletui/api compiletui/cli profiling traces tui workloads

.PHONY: run check lint test gpu-check

run: $(READY)
	@$(BIN)/compiletui

# Side by side, so that the lint can use the time for which tests wait.
check: $(READY)
	@$(MAKE) --no-print-directory -j 2 lint test

# mypy and import-linter take module names from paths, so they get the layout of a wheel, as links.
lint: $(READY)
	@rm -rf $(INSTALLED) && mkdir -p $(INSTALLED)/compiletui
	@cd $(INSTALLED)/compiletui && ln -s $(addprefix ../../../,$(PACKAGE)) .
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	cd $(INSTALLED) && $(abspath $(BIN))/lint-imports ../../pyproject.toml

# The tests start many Pythons, which save no bytecode where PYTHONDONTWRITEBYTECODE is set.
# Three workers keep two cores busy, since many tests spend some time only waiting.
test: $(READY)
	@$(BIN)/python -m compileall -q $(PACKAGE)
	$(BIN)/python -m pytest -n 3 --dist loadgroup

# The first set times things, so it needs the GPU to itself. The second set times nothing.
gpu-check: $(READY)
	$(BIN)/python -m pytest -m gpu tests/gpu
	$(BIN)/python -m pytest -m gpu --ignore tests/gpu -n auto --maxprocesses 8 --dist worksteal

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@
