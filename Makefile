PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin

.PHONY: demo test lint docs

demo: .venv/core.stamp
	$(BIN)/trapfold demo

test: .venv/dev.stamp
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev.stamp
	$(BIN)/mkdocs build --strict

# uv fetches the interpreter that .python-version names, if the machine lacks it.
.venv/core.stamp: pyproject.toml uv.lock .python-version | $(UV)
	$(UV) sync --locked --inexact --no-dev
	touch $@

.venv/dev.stamp: pyproject.toml uv.lock .python-version | $(UV)
	$(UV) sync --locked --inexact
	touch $@

# Run from /, where a version manager does not read .python-version and select an absent Python.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet uv
