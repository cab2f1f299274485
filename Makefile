# Every target sets up what it needs in .venv. To use an environment of your own: make test PYTHON=python READY=
VENV := .venv
PYTHON ?= $(VENV)/bin/python
READY ?= $(VENV)/with-test
PIP := $(VENV)/bin/python -m pip install --quiet

.PHONY: demo test lint bench

demo: $(if $(READY),$(VENV)/with-occfast)
	$(PYTHON) -m occfast demo --out out/demo

test: $(READY)
	$(PYTHON) -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(READY)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

# Some of them: make bench ONLY="paper and not eager"
bench: $(if $(READY),$(VENV)/with-bench)
	mkdir -p out
	$(PYTHON) -m pytest bench -k "$(ONLY)" --benchmark-json out/bench.json --benchmark-quiet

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
