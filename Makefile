# Every target sets up what it needs in .venv. To use an environment of your own: make test PYTHON=python READY=
VENV := .venv
PYTHON ?= $(VENV)/bin/python
READY ?= $(VENV)/with-test
PIP := $(VENV)/bin/python -m pip install --quiet

.PHONY: demo test test-wheel lint bench

demo: $(if $(READY),$(VENV)/with-occfast)
	$(PYTHON) -m occfast demo --out out/demo

# Threads that spin while they wait would starve the other test processes.
test: $(READY)
	OMP_WAIT_POLICY=passive $(PYTHON) -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Installs the wheel alone, in a new environment outside the checkout.
test-wheel:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(MAKE) VENV="$$work/venv" "$$work/venv/with-torch"; \
	"$$work/venv/bin/pip" wheel --quiet --no-deps --wheel-dir "$$work" .; \
	"$$work/venv/bin/pip" install --quiet "$$work"/*.whl; \
	cp tests/installed.py "$$work"; cd "$$work"; venv/bin/python installed.py *.whl

lint: $(READY)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

# NumPy, a peer, is left to choose its own kernels. For some of the benchmarks: make bench ONLY=test_paper
bench: $(if $(READY),$(VENV)/with-bench)
	mkdir -p out
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(PYTHON) -m pytest bench -k "$(ONLY)" --benchmark-json out/bench.json --benchmark-quiet

# On Linux the usual torch brings gigabytes of CUDA libraries, which serve only an NVIDIA card. Without a card, take
# a CPU build from pip's own sources if they have one, and else from PyTorch.
TORCH := torch
ifeq ($(shell uname -s)$(shell nvidia-smi -L >/dev/null 2>&1 && echo +NVIDIA),Linux)
ifeq ($(shell rocminfo >/dev/null 2>&1 && echo AMD),AMD)
TORCH := torch --index-url https://download.pytorch.org/whl/rocm7.2
else
TORCH := torch==2.13.0+cpu 2>/dev/null || $(PIP) torch --index-url https://download.pytorch.org/whl/cpu
endif
endif

$(VENV)/with-torch:
	python3 -m venv $(VENV)
	$(PIP) $(TORCH)
	touch $@

$(VENV)/with-occfast: pyproject.toml $(VENV)/with-torch
	$(PIP) --editable .
	touch $@

$(VENV)/with-%: pyproject.toml $(VENV)/with-torch
	$(PIP) --editable ".[$*]"
	touch $@

-include gpu.mk
