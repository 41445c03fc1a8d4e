PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-fast lint bench

demo: .venv/.installed
	$(BIN)/rowline demo

test: .venv/.installed-dev
	$(BIN)/pytest -n 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

test-fast: .venv/.installed-dev
	$(BIN)/pytest -n 3 -m "not slow" --dist worksteal $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# uv installs this many packages in a fraction of pip's time. pyspark is of no use without Java.
.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	UV_SYSTEM_CERTS=1 $(BIN)/uv pip install --quiet --python .venv \
		--editable ".[dev$(if $(shell command -v java),$(COMMA)spark-tests)]"
	touch $@ .venv/.installed

COMMA := ,
