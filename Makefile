# Each target sets up what it needs, in .venv. Only Python 3.11 or later is required.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The CUDA generation that the driver supports (12 or 13), or nothing without a GPU.
CUDA ?= $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\(1[23]\).*/\1/p')
# With a GPU, cuML's own bounds choose the versions.
PINS := $(if $(CUDA),,--constraints constraints.txt)
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python $(PINS)
GPU := $(if $(CUDA),--editable '.[cuda$(CUDA)]',--editable .)
FORMATS := --editable '.[anndata,dask,nd2,zarr]'

.PHONY: demo test test-gpu lint bench

demo: $(VENV)/.base
	$(BIN)/gpuhet demo

test: $(VENV)/.test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(PYTEST_ARGS)

test-gpu: $(VENV)/.test
	$(BIN)/gpuhet info --check
	$(BIN)/pytest -m gpu $(PYTEST_ARGS)

lint: $(VENV)/.test
	$(INSTALL) --group lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.base
	$(INSTALL) $(FORMATS) --group bench
	$(BIN)/python -m benchmarks --publish $(BENCH_ARGS)
	$(BIN)/python -m benchmarks.scale --device $(if $(CUDA),cuda,cpu)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuhet needs Python 3.11 or later, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) $(GPU)
	@touch $@

$(VENV)/.test: $(VENV)/.base
	$(INSTALL) $(FORMATS) --group test $(if $(CUDA),,--group cuda-compile)
	@touch $@
