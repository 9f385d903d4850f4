# Each target makes .venv and installs what it needs, at the versions in constraints.txt.
PYTHON ?= python3
MINUTES ?= 9
OUT ?= runs/gpu-records
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Little of the test packages is ever imported, so they are compiled on first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test install reference gpu-bundle gpu-study gpu-keep

run: install
	@$(BIN)/folscope run prover --out runs/prover

test: .venv/tests-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

reference: install
	$(BIN)/python docs/make_reference.py

gpu-bundle: install
	$(BIN)/python scripts/gpu_bundle.py --folio "$(FOLIO)" $(OPTIONS)

# This needs no network, so it installs nothing but the bundle. Without .venv, it uses the machine's own PyTorch.
gpu-study:
	@$(or $(wildcard $(BIN)/python),$(PYTHON)) scripts/gpu_study.py run --minutes $(MINUTES) --out "$(OUT)" $(OPTIONS)

gpu-keep: install
	@$(BIN)/python scripts/gpu_study.py keep --out "$(OUT)" $(OPTIONS)

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) $(shell grep '^torch==' constraints.txt) --editable .
	@touch $@

.venv/tests-installed: .venv/installed
	$(INSTALL) --no-compile --editable '.[test]'
	@touch $@
