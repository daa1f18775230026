# The first of these that fairseq-fixed runs on.
PYTHON ?= $(shell for python in python3 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])' 2>/dev/null \
	&& echo $$python && break; done)
TORCH ?= 2.13.0
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) micromamba)
PYTHON311 ?= python3.11
PYTHON312 ?= python3.12
BIN := .venv/bin
EXTRAS := video,pretrained,bpe,ctranslate2,probes,test
PYTEST := pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test lint test-3.12 test-lowest test-meta test-install test-slurm check-gpu

install: .venv/.installed

.venv/.installed: pyproject.toml setup.py
	@test -n "$(PYTHON)" || { echo "Python 3.11 or 3.12 is needed: make PYTHON=..."; exit 1; }
	scripts/make-environment "$(PYTHON)" .venv $(TORCH)
	scripts/install $(BIN)/python -e '.[$(EXTRAS),dev]'
	touch $@

demo: install
	$(BIN)/vmt demo

test: install
	$(BIN)/$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-gpu: install
	$(BIN)/python -m benchmarks.check_gpu

# The same tests under Python 3.12, which gets later releases of some libraries.
test-3.12: .venv-3.12/.installed
	.venv-3.12/bin/$(PYTEST)

.venv-3.12/.installed: pyproject.toml setup.py
	scripts/make-environment "$(PYTHON312)" .venv-3.12 $(TORCH)
	scripts/install .venv-3.12/bin/python -e '.[$(EXTRAS)]'
	touch $@

# The same tests with the lowest versions that pyproject.toml allows. Some predate Python 3.12.
test-lowest: .venv-lowest/.installed
	.venv-lowest/bin/$(PYTEST)

.venv-lowest/.installed: pyproject.toml setup.py
	mkdir -p .venv-lowest
	$(PYTHON311) scripts/lowest-versions > .venv-lowest/constraints.txt
	scripts/make-environment "$(PYTHON311)" .venv-lowest \
		$$(sed -n 's/^torch==//p' .venv-lowest/constraints.txt)
	scripts/install .venv-lowest/bin/python -c .venv-lowest/constraints.txt \
		-e '.[$(EXTRAS)]'
	touch $@

# The same tests on Meta's own fairseq, under Python 3.10.
test-meta: .venv-meta/.installed
	.venv-meta/bin/$(PYTEST)

.venv-meta/.installed: pyproject.toml setup.py
	test -d .venv-meta || $(CONDA) create -y -p "$(CURDIR)/.venv-meta" -c conda-forge \
		python=3.10 fairseq=0.12.3 'pytorch=*=cpu*' pip
	.venv-meta/bin/pip install -e '.[$(EXTRAS)]'
	touch $@

# A recipe under a real SLURM on this one machine. It needs root, and Debian's slurm-wlm and munge.
test-slurm: install
	$(BIN)/pytest tests/slurm/check.py

# The last commit, installed as a user would and run outside the checkout.
test-install:
	scripts/check-install "$(PYTHON)" $(TORCH)
