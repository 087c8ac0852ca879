# Each target installs what it needs into .venv. All need Python 3.15 or later and make,
# and `e2e`, `bench` and `lint-workflows` also need micromamba.

PYTHON ?= python3
# What to run the cluster tests through, if the cluster is on a network of its own.
NEAR_CLUSTER ?=
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
# The editable install links each source file, so it is repeated when a directory's files change.
SOURCES := pyproject.toml constraints.txt $(shell find src/standpipe flows blocks k8s -type d ! -name __pycache__)

.PHONY: demo test-fast test faults e2e lint lint-workflows format bench reference constraints clean

demo: .venv/installed
	@$(BIN)/standpipe demo $(ARGS)

test-fast: .venv/installed-test
	$(BIN)/pytest -n 2 -m 'not hypothesis' -k 'not limit and not nesting and not cloud' \
		tests/tabular tests/runtime tests/sandbox $(ARGS)

test: .venv/installed-test
	$(BIN)/python -m tests.servers.install
	$(BIN)/pytest -n 2 --dist loadgroup --ignore tests/e2e --ignore tests/engines --ignore tests/cluster $(ARGS)

faults: .venv/installed-test
	$(BIN)/python -m tests.servers.install
	$(BIN)/python -m tests.faults $(ARGS)

e2e: .venv/installed-test
	$(BIN)/python -m tests.servers.install
	$(BIN)/python -m tests.engines.install
	$(BIN)/pytest tests/e2e tests/engines $(ARGS)
	$(NEAR_CLUSTER) $(BIN)/pytest tests/cluster $(ARGS)

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-workflows: .tools/actionlint
	.tools/actionlint/bin/actionlint

.tools/actionlint:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --override-channels --channel conda-forge actionlint

format: .venv/installed-lint
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

bench: .venv/installed-test
	$(BIN)/python -m benchmarks $(ARGS)

reference: .venv/installed
	$(BIN)/python docs/reference.py > docs/reference.md

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.15 --no-header --no-annotate \
		pyproject.toml --group test --group lint --output-file constraints.txt $(ARGS)

clean:
	rm -rf .venv .tools build

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Standpipe needs Python 3.15 or later. Set PYTHON to one.")'
	@echo "Setting up .venv..."
	@$(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

.venv/installed: $(SOURCES) | $(BIN)/uv
	@$(INSTALL) --compile-bytecode --editable .
	@touch $@

.venv/installed-%: .venv/installed
	@$(INSTALL) --compile-bytecode --group $*
	@touch $@
