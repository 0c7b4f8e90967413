PYTHON ?= python3
BIN := .venv/bin
LITELLM := 1.108.22
PINNING := --universal --python-version 3.11 --no-header --no-annotate
# Without bytecode, each of the many programs that the tests start would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run demo test test-postgres test-install lint bench constraints

run: .venv/.product
	$(BIN)/aisoc-cost up $(ARGS)

demo: .venv/.product
	$(BIN)/aisoc-cost up --demo $(ARGS)

test: .venv/.tools
	$(BIN)/aisoc-cost gateway install
	$(BIN)/pytest -q -n auto --dist loadfile --no-loadscope-reorder $(ARGS)

test-postgres:
	$(MAKE) test ARGS="--postgres $(ARGS)"

test-install:
	$(MAKE) test ARGS="tests/installs.py -n 0"

lint: .venv/.tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python scripts/check_cost_provenance.py --self-test
	$(BIN)/python scripts/check_cost_provenance.py

bench: .venv/.tools
	$(BIN)/python -m benchmarks $(ARGS)

constraints: .venv/.tools
	$(BIN)/uv pip compile -q pyproject.toml --extra dev $(PINNING) > constraints.txt
	printf 'litellm[proxy]==$(LITELLM)\nhttptools\ngoogle-auth\n' | $(BIN)/uv pip compile -q - $(PINNING) > src/aisoc_cost/routing/litellm/constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "aisoc-cost needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/.product
