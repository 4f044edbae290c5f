PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test lint bench clean

demo: $(READY)
	$(BIN)/python examples/train_image_list.py $(if $(INDEX),"$(INDEX)")

test: $(READY)
	$(BIN)/python -m pytest

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(if $(INDEX),,$(error Name an index file: make bench INDEX=path))
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks.images "$(INDEX)" $(if $(WORKLOAD),--workload $(WORKLOAD))

clean:
	rm -rf $(VENV) build dist *.egg-info dataloader/vision/*.so

$(READY): setup.cfg setup.py $(wildcard dataloader/vision/csrc/*)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@
