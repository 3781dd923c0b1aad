# A convenience: the README gives the same steps with pip alone.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := $(VENV)/.installed

.PHONY: run test lint lab setup

run: $(READY)  # make run ARGS="--profile smoke"
	$(BIN)/speakgr notebooks $(ARGS)

test: $(READY)  # make test ARGS="-m network" for the tests that download; also "-m browser"
	$(BIN)/pytest $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/nbstripout --verify --keep-id notebooks/*.ipynb

lab: $(READY)
	$(BIN)/jupyter lab notebooks

setup: $(READY)

$(READY): pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(PIP_ARGS) --editable ".[dev]"
	touch $@
