PYTHON ?= python3
VENV ?= .venv
# More to install, such as PINS="boto3==1.40.0 botocore==1.40.0" for a VENV of its own.
PINS ?=
BIN = $(VENV)/bin

export AWS_EC2_METADATA_DISABLED = true

.PHONY: demo test lint bench
.PRECIOUS: $(VENV)/.with-%

demo: $(VENV)/.with-testing
	$(BIN)/dynamo-retry demo

test: $(VENV)/.with-test
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.with-bench
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/compare.py --chart docs/latency.png

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]" $(PINS)
	@touch $@
