PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-oldest lint

demo: .venv/installed
	$(BIN)/rqr fit examples/flights.csv --target delay -o flights.rqr

test: .venv/installed-test
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

test-slow: .venv/installed-test
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

test-oldest:
	$(PYTHON) -m venv --clear .venv/oldest
	sed -n 's/^    "\(.*\)>=\(.*\)",$$/\1==\2/p' pyproject.toml >.venv/oldest/minimums.txt
	.venv/oldest/bin/pip install -q -r .venv/oldest/minimums.txt -e ".[test]"
	.venv/oldest/bin/pytest -q -n 2 --dist worksteal -m "not slow"

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
