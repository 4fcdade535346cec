PYTHON ?= python3
BIN := .venv/bin
PIP_FLAGS := --quiet --disable-pip-version-check --no-compile
# One worker more than there are CPUs, since tests often wait, and at most 8. WORKERS=0 runs the
# tests in one process.
WORKERS ?= $(shell expr $$(nproc) + 1)
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --maxprocesses 8 --dist loadfile --no-loadscope-reorder

.PHONY: bench test test-system test-full lint format clean

bench: .venv/.base ## Measure the quick suite; ARGS="..." passes flags to `allocbench run`
	$(BIN)/allocbench run $(ARGS)

test: .venv/.test ## The tests that need only Python, make and a C compiler
	$(PYTEST) -m "not system and not full" $(ARGS)

test-system: .venv/.test ## Those that need Docker, Slurm, emulation, servers or other tools
	$(PYTEST) -m "system and not full" $(ARGS)

test-full: .venv/.test ## Both of the above, and the rest of each slow matrix
	$(PYTEST) $(ARGS)

lint: .venv/.lint ## ruff, mypy, clang-format and clang-tidy
	$(BIN)/python .ci/lint.py $(ARGS)

format: .venv/.lint
	$(BIN)/python .ci/lint.py --fix $(ARGS)

clean:
	rm -rf .venv build dist .mypy_cache .pytest_cache .ruff_cache

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "allocbench needs Python 3.11 or later: make PYTHON=python3.11"; exit 2; }
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 2; }

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install $(PIP_FLAGS) --editable .
	@touch $@

.venv/.test .venv/.lint: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install $(PIP_FLAGS) --editable '.[$*]'
	@touch $@ .venv/.base
