PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# One BLAS thread per worker: several spin against each other. Bytecode is kept, since it is not
# made at install, and each subprocess would compile JAX's anew.
PYTEST := OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist loadfile
STUBS := $(VENV)/stubs
FLOORS := .venv-floors
# The oldest Python that pyproject.toml allows.
FLOOR_PYTHON ?= $(shell .ci/python 3.11 3.11)
# Between them, these reach every runtime dependency.
FLOOR_TESTS ?= tests/test_kernels.py tests/test_plot.py tests/test_regressor_sklearn.py \
	'tests/test_docs.py::test_examples_run[README.md]' \
	'tests/test_docs.py::test_examples_run[training.md]'

# `make gpu DEVICE=cpu` takes the same steps without a GPU. OPTIONS go to each benchmark.
DEVICE ?= gpu
DATA ?= ../shared/data
GPU_VENV ?= .venv-$(DEVICE)
GPU_TABLE ?= $(DEVICE).md
GPU_JAX := $(if $(filter cpu,$(DEVICE)),jax,jax[cuda13])
CUDA := cuda,cpu
# Naming the platform makes a missing GPU an error, where JAX would fall back on the CPU.
ON_DEVICE := JAX_PLATFORMS=$(if $(filter cpu,$(DEVICE)),cpu,$(CUDA)) XLA_PYTHON_CLIENT_PREALLOCATE=false
GPU_TESTS ?= $(patsubst %,tests/test_%.py,absorb adaptive contract contract_features coregion \
	decisions fit kernels merge objectives pog rebase sample sogp space_time state_space \
	trained_dictionary)
GPU_BENCHMARKS ?= speed dictionary state_space optimisation scale

.PHONY: demo test test-all lint floors gpu

demo: $(VENV)/.installed
	$(BIN)/jaxgp-online compare --plot demo.png

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow"

test-all: $(VENV)/.installed-dev
	$(PYTEST)

lint: $(VENV)/.installed-dev $(STUBS)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=$(STUBS) $(BIN)/mypy

# The types of NumPy 2.6 take mypy ten times as long as those of 2.2.
$(STUBS)/.installed: | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --no-deps --only-binary :all: --python-version 3.12 \
		--target $(STUBS) 'numpy==2.2.*'
	touch $@

floors: $(FLOORS)/.installed
	OPENBLAS_NUM_THREADS=1 $(FLOORS)/bin/pytest $(FLOOR_TESTS)

# A failed test or benchmark is written down too, and the rest still run.
gpu: $(GPU_VENV)/.installed-device
	$(ON_DEVICE) $(GPU_VENV)/bin/python -c "import jax; print('#', jax.devices()[0].device_kind)" \
		> $(GPU_TABLE)
	status=0; printf '\n## Tests\n\n```\n' >> $(GPU_TABLE); \
	$(ON_DEVICE) $(GPU_VENV)/bin/pytest -q --tb=line -m "not slow" $(GPU_TESTS) >> $(GPU_TABLE) \
		|| status=1; \
	echo '```' >> $(GPU_TABLE); \
	for name in $(GPU_BENCHMARKS); do \
		printf '\n## %s\n\n' $$name >> $(GPU_TABLE); \
		$(ON_DEVICE) $(GPU_VENV)/bin/python benchmarks/$$name.py --device $(DEVICE) --data $(DATA) \
			$(OPTIONS) >> $(GPU_TABLE) || { status=1; echo "It failed." >> $(GPU_TABLE); }; \
	done; \
	cat $(GPU_TABLE); exit $$status

$(GPU_VENV)/.installed-device: pyproject.toml
	"$(PYTHON)" -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/pip install --quiet --editable '.[dev]' '$(GPU_JAX)'
	touch $@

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
