PYTHON ?= python3
DEVICE ?= cuda
OLDEST_PYTHON ?= python3.10
VENV ?= .venv
BIN := $(VENV)/bin
# Each of these files says that an extra is installed, and that the C code is up to date.
EXAMPLES := $(VENV)/.examples
DEV := $(VENV)/.dev
OLDEST := build/oldest
C_FILES := $(wildcard dataloader/pixels/csrc/*.[ch] dataloader/pixels/csrc/*/*.[ch])
# The tests' S3 server is rclone. Without a recent one on the PATH, it comes from conda-forge.
RCLONE := $(VENV)/.rclone
CONDA := $(firstword $(shell command -v micromamba; command -v mamba; command -v conda; true))
# Tests start hundreds of interpreters. Without bytecode, each would compile the package again.
COMPILE := $(BIN)/python -m compileall -q dataloader
# Tests that start Ray are in one group, so that two clusters never start at once.
# Many tests wait for a deadline, so one more process than there are cores keeps those busy.
PROCESSES ?= $(shell $(PYTHON) -c "import os; print(min(os.cpu_count() + 1, 8))")
# The tests fork thousands of times from a large process, which huge pages make twice as quick.
HUGE_PAGES := GLIBC_TUNABLES=glibc.malloc.hugetlb=1
PYTEST := $(HUGE_PAGES) $(BIN)/python -m pytest --numprocesses $(PROCESSES) --dist loadgroup
# These run apart, since each fork of a process that has imported Paddle takes nearly twice as long.
WITH_PADDLE := tests/paddle tests/stored

.PHONY: demo test test-all test-oldest test-windows gpu-check lint docs wheel bench clean

demo: $(EXAMPLES)
	$(BIN)/python examples/train_image_list.py $(if $(INDEX),"$(INDEX)")

test: $(DEV) $(RCLONE)
	$(COMPILE)
	QUICK_TESTS=1 $(PYTEST) -m "not slow" $(addprefix --ignore=,$(WITH_PADDLE))
	QUICK_TESTS=1 $(PYTEST) -m "not slow" $(WITH_PADDLE)

test-all: $(DEV) $(RCLONE)
	$(COMPILE)
	$(PYTEST)

# The extension uses the stable ABI, so both environments can share its one file.
test-oldest: $(OLDEST)/.installed
	$(MAKE) test VENV=$(OLDEST) DEV=$<

$(OLDEST)/.installed: tests/oldest.txt setup.cfg setup.py $(C_FILES)
	test -x $(OLDEST)/bin/python || $(OLDEST_PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --requirement tests/oldest.txt --editable '.[test]'
	touch $@

test-windows:
	PYTHON="$(PYTHON)" tests/on_windows.sh

# This needs no network and no .venv. It uses the machine's own Python, which has torch.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(DEVICE)

docs: $(DEV)
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet docs build/docs

# The wheel is built from the sdist, which shows that the sdist is whole.
wheel:
	rm -rf build/wheel
	$(PYTHON) -m venv build/wheel
	build/wheel/bin/python -m pip install --quiet abi3audit auditwheel build patchelf
	DATALOADER_REQUIRE_EXTENSION=1 build/wheel/bin/python -m build --outdir build/wheel/raw
	PATH="$(abspath build/wheel/bin):$$PATH" auditwheel repair --strip -w dist build/wheel/raw/*.whl
	build/wheel/bin/abi3audit --strict --summary dist/*.whl
	cp build/wheel/raw/*.tar.gz dist

lint: $(DEV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

bench: $(DEV)
	$(if $(INDEX),,$(error Name an index file: make bench INDEX=path))
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks peers --$(or $(WORKLOAD),digits) "$(INDEX)"

clean:
	rm -rf $(VENV) build dist *.egg-info dataloader/*.so dataloader/*.pyd

$(RCLONE): | $(DEV)
	if rclone serve --help 2>/dev/null | grep -qw s3; then touch $@; \
	elif [ -z "$(CONDA)" ]; then echo "The S3 tests need rclone 1.65 or later, or conda."; \
	else "$(CONDA)" create --yes --quiet --prefix "$(abspath $(VENV))/rclone" \
		--override-channels --channel conda-forge 'rclone>=1.65' && touch $@; fi

$(VENV)/.examples $(VENV)/.dev: $(VENV)/.%: setup.cfg setup.py $(C_FILES)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable '.[$*]'
	touch $@
