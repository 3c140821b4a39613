# onnxruntime and POT, which the tests need, have no build for Python 3.15 yet.
PYTHON ?= $(or $(shell command -v python$(shell cat .python-version)),python3)
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

.PHONY: demo test test-slow test-cuda lint

demo: .venv/installed
	$(BIN)/rectiflow train experiment=demo

test: .venv/installed-dev
	$(PYTEST) -m "not slow"

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

test-cuda: .venv/installed-dev
	$(BIN)/pytest -q tests/test_cuda.py
	$(BIN)/python benchmarks/speed.py --repeats 1 step/torchcfm step/ot-256 unet/train unet/sample

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
