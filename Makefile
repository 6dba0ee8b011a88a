PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint requirements.txt
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.txt
# Nothing is compiled at installation. Without bytecode, every new process would parse JAX and torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: docs demo test lint bench system-packages

demo: .venv/installed
	$(BIN)/nli-jax run quickstart --workdir runs/quickstart

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# BENCH takes cases and flags, as in: make bench BENCH="dam --data snli_1.0_dev.jsonl"
bench: .venv/installed-for-tests
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python -m benchmarks $(BENCH)

# Writes the reference pages again, and builds the manual as a site in site/.
docs: .venv/installed-for-tests
	$(BIN)/python -m docs.reference
	$(BIN)/mkdocs build --strict

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For Debian, as root. Without these, the tests of the report and of WordNet skip.
system-packages:
	dpkg -s chromium wordnet-base >/dev/null 2>&1 || { apt-get update -qq && apt-get install -y -qq chromium wordnet-base; }

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(PIP) uv

.venv/installed: setup.cfg requirements.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

# torch comes through pip, whose settings may lead to a build without CUDA's gigabytes; uv does not read them.
.venv/installed-for-tests: .venv/installed
	$(PIP) --no-deps torch
	$(INSTALL) --editable '.[test]'
	touch $@
