# Each target sets up what it needs, in .venv. Only Python 3.11 or later is required.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The CUDA generation to install (12 or 13), or nothing without a GPU. Drivers from 610 say "UMD".
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA \(UMD \)*Version: *\([0-9]*\).*/\2/p')
# CUDA 13 dropped the cards before Turing (compute capability 7.5), though their drivers report it.
OLD_CARDS = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader | grep -E '^([0-6]\.|7\.[0-4])')
CUDA ?= $(if $(filter-out 10 11,$(DRIVER_CUDA)),$(if $(filter 12,$(DRIVER_CUDA))$(OLD_CARDS),12,13))
# With a GPU, the bounds of NVIDIA's packages on each other choose the versions.
PINS := $(if $(CUDA),,--constraints constraints.txt)
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python $(PINS)
GPU := $(if $(CUDA),--editable '.[cuda$(CUDA)]',--editable .)
EXTRAS := anndata,czi,dask,lif,nd2,zarr
FORMATS := --editable '.[$(EXTRAS)]'
PARALLEL := --numprocesses auto --maxprocesses 4
EMULATED := $(VENV)/emulated
QUICK_TESTS := tests/backend tests/image/test_background.py tests/io/test_hdf5.py

.PHONY: demo test test-gpu test-emulated test-newest test-lowest lint bench

demo: $(VENV)/.base
	$(BIN)/gpuhet demo

test: $(VENV)/.test
	$(BIN)/pytest $(PARALLEL) --dist loadfile $(PYTEST_ARGS)

test-gpu: $(VENV)/.test
	$(BIN)/gpuhet info --check
	$(BIN)/pytest -m gpu $(PYTEST_ARGS)

# The same tests without a GPU. It needs x86-64 Linux and gcc.
test-emulated: $(EMULATED)/.installed
	$(EMULATED)/bin/pytest -p tests.support.emulator.plugin $(PARALLEL) --dist worksteal \
		-m 'gpu and not large' $(or $(PYTEST_ARGS),--require-all-code)

# A quick job on what `pip install .` brings today, and on the floors in pyproject.toml.
test-newest: RESOLUTION := highest
test-lowest: RESOLUTION := lowest-direct
test-newest test-lowest: test-%: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/$*
	$(BIN)/uv pip compile --quiet pyproject.toml --extra $(EXTRAS) --python $(BIN)/python \
		--resolution $(RESOLUTION) --output-file $(VENV)/$*/versions.txt
	$(BIN)/uv pip install --quiet --python $(VENV)/$*/bin/python \
		--constraints $(VENV)/$*/versions.txt $(FORMATS) pytest scikit-image
	$(VENV)/$*/bin/pytest $(QUICK_TESTS) $(PYTEST_ARGS)
	cd $(VENV)/$* && bin/gpuhet demo

lint: $(VENV)/.test
	$(INSTALL) --group lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.base
	$(INSTALL) $(FORMATS) --group bench
	$(BIN)/python -m benchmarks --publish $(BENCH_ARGS)
	$(if $(GPUHET_DATA),$(BIN)/python -m benchmarks.release)
	$(BIN)/python -m benchmarks.stream
	$(BIN)/python -m benchmarks.hits
	$(BIN)/python -m benchmarks.scale --device $(if $(CUDA),cuda,cpu)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuhet needs Python 3.11 or later, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) $(GPU)
	@touch $@

$(VENV)/.test: $(VENV)/.base
	$(INSTALL) $(FORMATS) --group test
	@touch $@

# Apart, since JAX's CUDA plugin complains at each start without a GPU. cuCIM comes without the
# precompiled libraries that it asks for.
$(EMULATED)/.installed: INSTALL := $(BIN)/uv pip install --quiet --python $(EMULATED) --constraints constraints.txt
$(EMULATED)/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(EMULATED)
	$(INSTALL) $(FORMATS) --group emulator
	$(INSTALL) --no-deps cucim-cu13
	@touch $@
