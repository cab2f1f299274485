# The Triton kernels. See docs/gpu.md.
.PHONY: gpu-check gpu-report gpu-compile-all test-oldest-triton

CHECKOUT := $(CURDIR):$(CURDIR)/kernels
OLDEST_TRITON := build/triton-3.6.0
ALL_CORES := --numprocesses auto --dist worksteal

# This installs nothing: without an environment of its own, it takes the machine's Python.
gpu-check:
	PYTHONPATH="$(CHECKOUT):$$PYTHONPATH" $(if $(shell command -v $(PYTHON)),$(PYTHON),python3) -m bench.gpu.check $(ARGS)

gpu-report: $(READY)
	$(PYTHON) -m bench.gpu.floors

gpu-compile-all: $(READY) $(OLDEST_TRITON)
	OCCFAST_COMPILE_ALL=1 $(PYTHON) -m pytest $(ALL_CORES) tests/kernels/gpu/test_binaries.py
	OCCFAST_COMPILE_ALL=1 PYTHONPATH=$(OLDEST_TRITON) $(PYTHON) -m pytest $(ALL_CORES) tests/kernels/gpu/test_binaries.py

test-oldest-triton: export PYTHONPATH := $(CURDIR)/$(OLDEST_TRITON)
test-oldest-triton: $(READY) $(OLDEST_TRITON)
	$(PYTHON) -c "import triton; assert triton.__version__ == '3.6.0', triton.__version__"
	$(PYTHON) -m pytest $(ALL_CORES) --maxprocesses 4 tests/kernels/gpu

$(OLDEST_TRITON): | $(READY)
	$(PYTHON) -m pip install --quiet --no-deps --target $@ triton==3.6.0
