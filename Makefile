PYTHON ?= python3
PORT ?= 8000
BIN := .venv/bin
# Wheels only, so that a missing one is an error at once and nothing needs a compiler.
PIP_INSTALL := -m pip install --quiet --only-binary :all:

python_version = $(shell $(1) -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
PYTHON_VERSION := $(call python_version,$(PYTHON))
ifneq ($(shell $(PYTHON) -c 'import sys; print(sys.version_info >= (3, 15))' 2>/dev/null),True)
$(error examlens needs Python 3.15 or later, but $(PYTHON) is $(or $(PYTHON_VERSION),not available). \
Install it, or name it with `make PYTHON=python3.15`)
endif

# A virtual environment that another version of Python made is always out of date.
ifneq ($(call python_version,$(BIN)/python),$(PYTHON_VERSION))
.PHONY: .venv/pyvenv.cfg
endif
ifneq ($(call python_version,.venv-peers/bin/python),$(PYTHON_VERSION))
.PHONY: .venv-peers/installed
endif

.PHONY: run test test-unit lint benchmark

run: .venv/run-installed
	$(BIN)/examlens serve --demo --port $(PORT)

# Three processes for two cores, since many tests wait. tests/conftest.py puts the files in order.
test: .venv/dev-installed
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

test-unit: .venv/dev-installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/unit

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/dev-installed .venv-peers/installed
	$(BIN)/python -m benchmarks $(ONLY)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv --clear .venv

.venv/run-installed: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt --editable .
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(BIN)/python $(PIP_INSTALL) --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/run-installed

.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv --clear .venv-peers
	.venv-peers/bin/python $(PIP_INSTALL) --requirement benchmarks/peers.txt
	touch $@
