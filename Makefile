PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Each of these files says that an extra is installed, and that the C code is up to date.
EXAMPLES := $(VENV)/.examples
DEV := $(VENV)/.dev
# Tests start hundreds of interpreters. Without bytecode, each would compile the package again.
COMPILE := $(BIN)/python -m compileall -q dataloader
# Tests that start Ray are in one group, so that two clusters never start at once.
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist loadgroup

.PHONY: demo test test-all lint bench clean

demo: $(EXAMPLES)
	$(BIN)/python examples/train_image_list.py $(if $(INDEX),"$(INDEX)")

test: $(DEV)
	$(COMPILE)
	QUICK_TESTS=1 $(PYTEST) -m "not slow"

test-all: $(DEV)
	$(COMPILE)
	$(PYTEST)

lint: $(DEV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(DEV)
	$(if $(INDEX),,$(error Name an index file: make bench INDEX=path))
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks.images "$(INDEX)" $(if $(WORKLOAD),--workload $(WORKLOAD))

clean:
	rm -rf $(VENV) build dist *.egg-info dataloader/vision/*.so

$(EXAMPLES) $(DEV): $(VENV)/.%: setup.cfg setup.py $(wildcard dataloader/vision/csrc/*)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable '.[$*]'
	touch $@
