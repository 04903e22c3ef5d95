PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
# uv finds that Python, or downloads it. Where uv is missing, any python3 installs it into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
VENV_VERSION := $(shell $(BIN)/python -c "import sys; print(*sys.version_info[:2], sep='.')" 2>/dev/null)

# The package face-recognition-models carries dlib's models. It cannot be imported, so it is only found.
DLIB_MODELS = $(shell $(BIN)/python -c "import importlib.util as u; print(u.find_spec('face_recognition_models').submodule_search_locations[0])")/models
MODELS = FACEMILL_MODELS="$(if $(FACEMILL_MODELS),$(FACEMILL_MODELS):)$(abspath ../shared/models):$(DLIB_MODELS)"

# uv installs no bytecode. Where none may be written, each process of a test would compile PyTorch's sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow lint benchmarks env FORCE

install: .venv/with-models

# Outside this directory, as pyenv's python3 fails here unless it has the version in .python-version.
.uv/bin/uv:
	cd / && python3 -m venv --clear "$(CURDIR)/.uv"
	.uv/bin/python -m pip install uv >&2

# A .venv of another Python, or one whose interpreter is gone, is rebuilt.
.venv/pyvenv.cfg: $(if $(filter $(PYTHON_VERSION),$(VENV_VERSION)),,FORCE) | $(UV)
	$(UV) venv --clear --no-project --python $(PYTHON_VERSION) .venv

.venv/with-%: pyproject.toml .venv/pyvenv.cfg | $(UV)
	$(UV) pip install --python $(BIN)/python --editable '.[$*]'
	touch $@

demo: install
	$(MODELS) $(BIN)/facemill demo $(ARGS)

test: .venv/with-dev
	$(MODELS) $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-slow: .venv/with-dev
	$(MODELS) $(BIN)/pytest --slow -m slow $(ARGS)

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	@# GPU nodes have Python 3.12. This checks how the trainer, and all that it imports, uses the standard library.
	$(BIN)/mypy --config-file= --python-version 3.12 --no-site-packages --ignore-missing-imports \
		trainer/__main__.py trainer/methods trainer/backbones

benchmarks: .venv/with-dev
	$(MODELS) $(BIN)/python -m benchmarks $(ARGS)

# eval "$$(make -s env)" puts facemill and the models on this shell's paths.
env: install
	@echo 'export $(MODELS) PATH="$(abspath $(BIN)):$$PATH"'
