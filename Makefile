# On Windows, run make from Git Bash.
WINDOWS := $(filter Windows_NT,$(OS))
PYTHON ?= $(if $(WINDOWS),python,python3)
VENV ?= .venv
BIN := $(VENV)/$(if $(WINDOWS),Scripts,bin)
READY := $(VENV)/.ready
CONSTRAINTS ?= constraints.txt
PIP_FLAGS := --quiet --no-compile --disable-pip-version-check --constraint $(CONSTRAINTS)
TEACHER := distilbert/distilbert-base-uncased-finetuned-sst-2-english

# Only the modules that are imported get compiled, which halves the time to set up.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo lint quick test oldest gpu setup

demo: $(READY)
	$(BIN)/decoct distill $(TEACHER) --data examples/reviews.csv --data examples/unlabelled-reviews.txt \
		--test examples/reviews-test.csv --max-size 1MB --minutes 4 --out demo --overwrite
	@echo
	$(BIN)/decoct predict demo "a quiet triumph" "two hours that I will never get back" "funny, warm and wise"
	@echo
	@echo "This student learnt from model-written reviews, and its score is on 60 plain ones, which flatter it."
	@echo "For a model to ship, give it thousands of rows of your own; they need no labels:"
	@echo
	@echo "    $(BIN)/decoct distill $(TEACHER) --data YOUR_FILE.csv --max-size 1MB --out tiny"
	@echo
# Only a terminal has someone to type in the page, and to press Ctrl-C.
	@if [ -t 0 ] && [ -t 1 ]; then $(BIN)/decoct serve demo --port 0 --open; \
	else echo "To try it in a browser: $(BIN)/decoct serve demo --open"; fi

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The tests that need no server, download, install or long training. One of them distils a toy.
quick: lint
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not (slow or hub or cuda)"

test: $(READY)
	$(MAKE) --no-print-directory -j 2 lint $(VENV)/.compiled
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

# Compiles what the tests import on the core that mypy leaves idle, or each of pytest's workers would.
# Any error in those imports is for the tests to report.
$(VENV)/.compiled: $(READY)
	-$(BIN)/pytest --collect-only -q >/dev/null
	touch $@

# The tests on the oldest version of each library that setup.cfg allows.
oldest:
	mkdir -p $(VENV)-oldest
	sed -nE 's/^    ([A-Za-z0-9-]+)(\[.*\])?>=([^,]+).*/\1==\3/p' setup.cfg > $(VENV)-oldest/constraints.txt
	$(MAKE) setup VENV=$(VENV)-oldest CONSTRAINTS=$(VENV)-oldest/constraints.txt
	$(VENV)-oldest/$(notdir $(BIN))/pytest -q -n 2 --dist loadfile

# Resumable. For its options, make gpu ARGS=--help.
gpu: $(READY)
	$(BIN)/python -m experiments.gpu $(ARGS)

setup: $(READY)
	-$(BIN)/python -m compileall -qq -j 0 -x /tests/ $(VENV)/lib

$(READY): setup.cfg constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "decoct needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $(PIP_FLAGS) torch
	$(BIN)/pip install $(PIP_FLAGS) --editable '.[dev]'
	touch $@
