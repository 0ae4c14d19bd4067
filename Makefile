PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# One BLAS thread per worker: several spin against each other. Bytecode is kept, since it is not
# made at install, and each subprocess would compile JAX's anew.
PYTEST := OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist loadfile
FLOORS := .venv-floors
# The oldest Python that pyproject.toml allows.
FLOOR_PYTHON ?= $(shell .ci/python 3.11 3.11)
# Between them, these reach every runtime dependency.
FLOOR_TESTS ?= tests/test_kernels.py tests/test_plot.py tests/test_regressor_sklearn.py \
	'tests/test_docs.py::test_examples_run[README.md]' \
	'tests/test_docs.py::test_examples_run[training.md]'

.PHONY: demo test test-all lint floors

demo: $(VENV)/.installed
	$(BIN)/jaxgp-online compare --plot demo.png

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow"

test-all: $(VENV)/.installed-dev
	$(PYTEST)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

floors: $(FLOORS)/.installed
	OPENBLAS_NUM_THREADS=1 $(FLOORS)/bin/pytest $(FLOOR_TESTS)

# Each floor is found alone (--no-deps), so floors that conflict fail instead of being raised.
$(FLOORS)/.installed: pyproject.toml
	"$(FLOOR_PYTHON)" -m venv --clear $(FLOORS)
	$(FLOORS)/bin/pip install --quiet uv
	$(FLOORS)/bin/uv pip compile --python $(FLOORS) --no-deps --resolution lowest-direct \
		--no-header --no-annotate --output-file $(FLOORS)/floors.txt pyproject.toml
	$(FLOORS)/bin/uv pip install --quiet --python $(FLOORS) \
		--constraint $(FLOORS)/floors.txt --editable '.[dev]'
	touch $@

$(BIN)/python:
	"$(PYTHON)" -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@ $(VENV)/.installed
