# Every target sets up what it needs in .venv. To use an environment of your own: make test PYTHON=python READY=
VENV := .venv
PYTHON ?= $(VENV)/bin/python
READY ?= $(VENV)/with-test
PIP := $(VENV)/bin/python -m pip install --quiet

.PHONY: demo test test-install lint bench bench-plot

demo: $(if $(READY),$(VENV)/with-occfast)
	$(PYTHON) -m occfast demo --out out/demo

# Threads that spin while they wait would starve the other test processes.
test: $(READY)
	OMP_WAIT_POLICY=passive $(PYTHON) -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Installs into two new environments outside the checkout: a wheel beside the oldest libraries that pyproject.toml
# allows, except torch, and a git URL beside the newest. With ARGS=--full, each runs the whole demo.
test-install:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	for way in wheel git; do $(MAKE) VENV="$$work/$$way" "$$work/$$way/with-torch"; done; \
	sed -n '/^dependencies/,/^]/{/torch/d;s/.*"\(.*\)>=\(.*\)".*/\1==\2/p;}' pyproject.toml > "$$work/oldest.txt"; \
	"$$work/wheel/bin/pip" wheel --quiet --no-deps --wheel-dir "$$work" .; \
	"$$work/wheel/bin/pip" install --quiet --requirement "$$work/oldest.txt" "$$work"/*.whl; \
	git init --quiet "$$work/repository"; \
	git --git-dir "$$work/repository/.git" --work-tree . add --all; \
	git -C "$$work/repository" -c user.name=test -c user.email=test@example.org commit --quiet --message test; \
	"$$work/git/bin/pip" install --quiet "git+file://$$work/repository"; \
	for way in wheel git; do cp tests/installed.py "$$work/$$way"; (cd "$$work/$$way"; bin/python installed.py $(ARGS)); done

lint: $(READY)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

# NumPy, a peer, is left to choose its own kernels. For some of the benchmarks: make bench ONLY=test_paper
bench: $(if $(READY),$(VENV)/with-bench)
	mkdir -p out
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(PYTHON) -m pytest bench -k "$(ONLY)" --benchmark-json out/bench.json --benchmark-quiet

bench-plot: $(if $(READY),$(VENV)/with-bench)
	$(PYTHON) -m bench.report out/bench.json out/bench.png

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
