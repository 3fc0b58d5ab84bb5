# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
ABTEM := .venv/peers/abtem
MCSTAS := .venv/peers/mcstas
CONDA ?= micromamba
PARALLEL ?= -n auto --maxprocesses 4 --dist $(SHARING)
# A file's tests share compiled code, but the long and outside ones differ much in length.
SHARING := loadfile
test-long test-outside: SHARING := worksteal

.DEFAULT_GOAL := demo
.PHONY: demo test test-long test-outside test-all lint programs peers mcstas speed card reproduce

demo: .venv/installed
	$(BIN)/probegym demo

test: .venv/installed
	$(BIN)/pytest $(PARALLEL) --light -m "not long and not outside"

test-long: .venv/installed
	$(BIN)/pytest $(PARALLEL) -m "long and not outside"

test-outside: peers .venv/rl
	$(BIN)/pytest $(PARALLEL) -m outside --no-skips

test-all: peers .venv/rl
	$(BIN)/pytest $(PARALLEL) --no-skips

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p probegym
	$(BIN)/lint-imports

# Debian's and Ubuntu's packages of the sandbox, Quantum ESPRESSO and LAMMPS.
PROGRAMS := bubblewrap quantum-espresso quantum-espresso-data lammps lammps-data
APT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get -qq
programs:
	dpkg -s $(PROGRAMS) >/dev/null 2>&1 || { $(APT) update && $(APT) install --yes --no-install-recommends $(PROGRAMS); }

peers: $(ABTEM)/installed mcstas

mcstas: $(MCSTAS)/with-data

speed: peers
	$(BIN)/probegym speed

# Everything that is promised of one NVIDIA card. It goes on past a failure, to measure the rest.
card: $(ABTEM)/installed
	$(BIN)/pip install --quiet --editable ".[cuda]"
	$(ABTEM)/bin/pip install --quiet "cupy-cuda12x[ctk]"
	status=0; $(BIN)/probegym doctor || status=1; $(BIN)/pytest $(PARALLEL) || status=1; \
	$(BIN)/probegym speed card --strict && exit $$status

reproduce: .venv/installed $(if $(STUDIES),$(if $(filter training,$(STUDIES)),.venv/rl),.venv/rl)
	$(BIN)/python -m probegym.benchmarks.reproduce $(STUDIES)

# CI sets CONSTRAINTS to its pinned versions.
.venv/installed: pyproject.toml $(CONSTRAINTS)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "probegym needs Python 3.11 or newer: try make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(if $(CONSTRAINTS),--constraint $(CONSTRAINTS)) --editable ".[dev]"
	touch $@

# PyTorch is large, so only the targets that train with Stable-Baselines3 install it.
.venv/rl: .venv/installed
	$(BIN)/pip install --quiet --no-compile $(if $(CONSTRAINTS),--constraint $(CONSTRAINTS)) --editable ".[rl]"
	touch $@

# abTEM is GPL and pins its own libraries, so it lives apart and is only ever run.
$(ABTEM)/installed: | .venv/installed
	$(BIN)/python -m venv $(ABTEM)
	$(ABTEM)/bin/pip install --quiet --no-compile "abtem==1.0.12" "numba>=0.60"
	touch $@

# McStas is GPL too, and comes from conda-forge with its own compiler. Try CONDA=conda or mamba.
$(MCSTAS)/with-data: | .venv/installed
	$(CONDA) $(if $(wildcard $(MCSTAS)/conda-meta),install,create) --yes --quiet --prefix $(abspath $(MCSTAS)) --override-channels --channel conda-forge mcstas-core=3.7.25 mcstas-data=3.6.8 ncrystal=4.4.6
	touch $@
