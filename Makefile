PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
READY := .venv/ready

.PHONY: fuzz test lint install install-targets

fuzz: $(READY)
	$(BIN)/fuzzir run --time 1m

test: $(READY)
	$(BIN)/pytest -n auto --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

install-targets: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[tvm,onnxruntime,inductor,iree]'

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[onnx,torch,dask,dev]'
	touch $@
