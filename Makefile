PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: fuzz test test-installs lint install install-targets

fuzz: .venv/has-fuzzir
	$(BIN)/fuzzir run --time 1m

# The tests start fuzzir hundreds of times, and PYTHONDONTWRITEBYTECODE would double each start.
test: .venv/has-tools
	$(BIN)/python -m compileall -q fuzzir compiler oracles
	$(BIN)/pytest -n auto --dist worksteal

test-installs:
	PYTHON=$(PYTHON) tests/installs.sh

lint: .venv/has-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/has-tools

install-targets: .venv/has-tools
	$(INSTALL) '.[tvm,onnxruntime,inductor,iree]'

.venv/has-fuzzir: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/has-tools: .venv/has-fuzzir
	$(INSTALL) '.[onnx,torch,dask,dev]'
	touch $@
