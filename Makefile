# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
ABTEM := .venv/peers/abtem

.PHONY: demo test test-outside test-all lint peers speed reproduce

demo: .venv/installed
	$(BIN)/probegym demo

test: .venv/installed
	$(BIN)/pytest -m "not outside"

test-outside: peers
	$(BIN)/pytest -m outside --no-skips

test-all: peers
	$(BIN)/pytest --no-skips

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p probegym
	$(BIN)/lint-imports

peers: $(ABTEM)/installed

speed: peers
	$(BIN)/probegym speed

reproduce: .venv/installed
	$(BIN)/python -m probegym.benchmarks.reproduce out/reproduce $(STUDIES)
	$(if $(STUDIES),,$(BIN)/probegym stem train --out out/reproduce/analyst)

# CI sets CONSTRAINTS to its pinned versions.
.venv/installed: pyproject.toml $(CONSTRAINTS)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "probegym needs Python 3.11 or newer: try make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(if $(CONSTRAINTS),--constraint $(CONSTRAINTS)) --editable ".[dev]"
	touch $@

# abTEM is GPL and pins its own libraries, so it lives apart and is only ever run.
$(ABTEM)/installed: | .venv/installed
	$(BIN)/python -m venv $(ABTEM)
	$(ABTEM)/bin/pip install --quiet "abtem==1.0.12" "numba>=0.60"
	touch $@
