# Each target installs what it needs, inside this directory: .venv and .tools.

PYTHON ?= python$(shell cat .python-version)
ARGS ?=
BIN := .venv/bin
# uv is several times faster than pip, especially for torch.
INSTALL := $(BIN)/uv pip install --python
export UV_SYSTEM_CERTS ?= true
export PATH := $(CURDIR)/.tools/servers/bin:$(PATH)

.PHONY: serve test lint models tools peers constraints check-images

serve: .venv/.all
	@exec $(BIN)/primacut serve $(ARGS)

test: lint tools models
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

models: .venv/.dev
	$(BIN)/primacut prepare

tools: .tools/servers/.installed .tools/consumers/.installed .tools/openapi/.installed

peers: .tools/peers/.installed

# Builds both images with Docker, or else buildah, and runs a job on them. Not part of CI.
check-images: .tools/servers/.installed
	$(BIN)/pytest --capture=no --timeout=0 tests/deployment/check_images.py

# Adds new dependencies and keeps the other pins; ARGS=--upgrade upgrades all. torch pins CUDA itself.
constraints:
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --extra dev pyproject.toml -o constraints.txt $(ARGS)
	sed -i.bak -E '/^(nvidia|cuda|triton)/d' constraints.txt && rm constraints.txt.bak

.venv/.torch: constraints.txt
	@command -v $(PYTHON) >/dev/null || { echo "Primacut needs $(PYTHON): install it, or name it with make PYTHON=…" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --disable-pip-version-check --quiet -c constraints.txt uv
	scripts/install-torch $(INSTALL) .venv
	@touch $@

.venv/.all .venv/.dev: .venv/.%: .venv/.torch pyproject.toml
	$(INSTALL) .venv --quiet -c constraints.txt -e '.[$*]'
	@touch $@

.tools/servers/.installed: | .venv/.dev
	$(BIN)/python -m primacut.launcher.conda_forge .tools/servers valkey-server seaweedfs docker-compose
	@touch $@

# Separate environments: these have conflicting pins, or an OpenCV wheel that would overwrite ours.
$(foreach name,consumers openapi peers,.tools/$(name)/.installed): .tools/%/.installed: scripts/%.txt | .venv/.torch
	$(PYTHON) -m venv --clear --without-pip .tools/$*
	$(INSTALL) .tools/$* --quiet -r $<
	@touch $@
