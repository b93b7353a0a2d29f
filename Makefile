PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
UV := "$(CURDIR)/.uv/bin/uv"
export PATH := $(BIN):$(PATH)
# macOS's make does not look for commands on an exported PATH; env does.
RUN := env

.PHONY: all test demo lock

all: .venv/installed
	$(RUN) dvc repro
	@# The studies' inputs only, so that `dvc status` is clean; they train when you ask.
	$(RUN) dvc repro --quiet $(addsuffix :inputs,$(wildcard studies/*/dvc.yaml))
	@# Skipped stages never enter the run cache; without this, undoing an experiment retrains.
	$(RUN) lossbench remember
	@echo "Report: reports/README.md and reports/index.html"
	@echo "To use dvc and lossbench yourself: source .venv/bin/activate"

test: .venv/installed
	@# Without Python 3.13 or the network this fails, and gensim's tests skip, except in CI.
	-$(RUN) PYENV_VERSION=3.13 uv sync --quiet --compile-bytecode --script tests/write_gensim_files.py
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) pytest -n 2 --dist worksteal

demo: .venv/installed
	@directory=$$(mktemp -d) && lossbench init "$$directory" -S vectors.source=demo \
		-S 'grid.datasets=[demo]' -S 'linear.datasets=[demo_split]' \
		-S 'linear.objectives=[ce,ensemble]' -S protocol.folds=4 -S train.epochs=10 \
		-S train.batch_size=32 && cd "$$directory" && dvc repro && \
		echo "Report: $$directory/reports/index.html"

# uv has an environment of its own, so that any Python can install it.
.uv/installed: requirements.lock
	$(PYTHON) -m venv --clear .uv
	.uv/bin/python -m pip install --quiet --constraint requirements.lock uv
	touch $@

.venv/installed: .uv/installed .python-version pyproject.toml
	@# A .venv of the required Python is kept, since it may hold the CPU build of torch.
	"$(BIN)/python" -V 2>/dev/null | grep -q " $$(cat .python-version)\." || $(UV) venv --quiet --clear --seed
	$(UV) pip install --quiet --compile-bytecode --python .venv \
		--requirement requirements.lock --editable .
	touch $@

# Pins the latest releases. torch's build decides which GPU libraries it needs.
lock: .uv/installed
	$(UV) pip compile --quiet --upgrade --universal --no-header --no-annotate --extra test \
		pyproject.toml --output-file .uv/resolved.txt >/dev/null
	grep -Ev '^(nvidia-|cuda-|triton)' .uv/resolved.txt > requirements.lock
