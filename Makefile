# Each target does its own set-up. The README gives the same steps with pip alone.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := $(VENV)/.installed
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: run test lint lab setup

run: $(READY)  # make run ARGS="--profile smoke"
	@echo "First the recorded course, which trains nothing. Each page can be read once it is written."
	$(BIN)/speakgr notebooks --profile reference
	$(BIN)/speakgr notebooks $(ARGS)

test: $(READY)  # make test ARGS="-m network" for the tests that download; also "-m browser"
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/nbstripout --verify --keep-id notebooks/*.ipynb

lab: $(READY)
	$(BIN)/jupyter lab notebooks

setup: $(READY)

# On Linux, torch's usual build brings gigabytes of CUDA. The CPU build comes from pip's own indexes
# if they have it, or else from PyTorch's, which uv knows. Failing both, the usual build does too.
$(READY): pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	@if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
	  echo "There is no NVIDIA GPU, so looking for torch's CPU build."; \
	  $(INSTALL) torch==2.13.0+cpu 2>/dev/null \
	  || { $(INSTALL) uv && $(BIN)/uv pip install --quiet --python $(BIN)/python --torch-backend cpu torch; } \
	  || echo "It cannot be had here, so taking the usual build."; \
	fi
	$(INSTALL) $(PIP_ARGS) --editable ".[dev]"
	touch $@
