PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: fuzz test test-installs lint install install-targets

fuzz: .venv/has-fuzzir
	$(BIN)/fuzzir run --time 1m

# `make test ALL=1` adds the tests that are marked slow, as CI does.
# They all start fuzzir hundreds of times, and PYTHONDONTWRITEBYTECODE would double each start.
# The further forms of open bugs would add minutes. `fuzzir replay corpora/upstream` runs those too.
test: .venv/has-test
	$(BIN)/python -m compileall -q fuzzir compiler oracles
	$(BIN)/pytest -n auto --dist worksteal --ignore corpora/upstream/duplicates \
		$(if $(ALL),,-m 'not slow')

# `make test-installs EXTRAS="tvm xla"` tries those compilers' extras, which takes minutes each.
test-installs:
	PYTHON=$(PYTHON) tests/installs.sh $(EXTRAS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/has-test .venv/has-lint

install-targets: .venv/has-fuzzir
	$(INSTALL) '.[tvm,onnxruntime,inductor,iree,openvino,xla]' tinygrad

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-fuzzir: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	touch $@ .venv/has-fuzzir
