PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# pip compiles what it installs, but not an editable project.
COMPILE := $(BIN)/python -m compileall -q src

.PHONY: demo test test-extras lint

demo: .venv/base.stamp
	$(BIN)/tilewright map mobilenetv2 --arch npu

test: .venv/dev.stamp
	$(BIN)/pytest -q -n auto --maxprocesses 4

# The tests of the pages need Chromium on PATH. Those of the package need Python 3.11 and 3.13, and PyPI.
test-extras: .venv/extras.stamp
	$(BIN)/pytest -q -m extras

lint: .venv/dev.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base.stamp: pyproject.toml | $(BIN)/pip
	$(INSTALL) -e .
	$(COMPILE)
	touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/pip
	$(INSTALL) -e '.[dev]'
	$(COMPILE)
	touch $@ .venv/base.stamp

# PyTorch goes first because it decides the versions of Triton and of the CUDA packages.
.venv/extras.stamp: .venv/dev.stamp
	$(INSTALL) torch==2.13.0
	$(INSTALL) torch==2.13.0 -e '.[torch,triton,nvrtc,dask,cacti]'
	touch $@
