# Any Python 3 with venv and pip. It only installs uv, which finds or downloads the version in .python-version.
PYTHON ?= python3
PYTHON_VERSION := $(strip $(shell cat .python-version))
INSTALLED := installed-$(PYTHON_VERSION)
UV := .venv-uv/bin/uv --system-certs
BIN := .venv/bin
TEST_DATA := $(or $(SHIPDET_TEST_DATA),../shared/data)
DEMO := runs/demo/$(shell date +%Y%m%d-%H%M%S)

# $(call create_environment,DIRECTORY) keeps an environment of PYTHON_VERSION, and replaces any other.
create_environment = $(1)/bin/python --version 2>/dev/null | grep -qF 'Python $(PYTHON_VERSION).' || \
	$(UV) venv --clear --seed --python $(PYTHON_VERSION) $(1)
# $(call install_into,DIRECTORY) REQUIREMENTS
install_into = $(UV) pip install --python $(1) --compile-bytecode
# $(call reinstall_package,DIRECTORY,NAME) rewrites the files of the installed version.
reinstall_package = $(UV) pip install --python $(1) --reinstall --no-deps \
	$$($(UV) pip freeze --python $(1) | grep '^$(2)==')

.PHONY: install field demo test test-slow lint bench bench-survey bench-gpu

install: .venv/$(INSTALLED)

# A pyenv shim fails in this directory if pyenv lacks the version in .python-version, so the fallback runs it from /.
.venv-uv/installed:
	$(PYTHON) -m venv --clear .venv-uv 2>/dev/null || (cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.venv-uv")
	.venv-uv/bin/python -m pip install --quiet 'uv>=0.14.1'
	touch $@

# OpenCV's two wheels both write cv2/, and the last one installed wins: the GUI wheel if libGL lets it load.
.venv/$(INSTALLED): pyproject.toml | .venv-uv/installed
	$(call create_environment,.venv)
	$(call install_into,.venv) -e '.[dev]'
	$(call reinstall_package,.venv,opencv-python)
	$(BIN)/python -c 'import cv2' 2>/dev/null || $(call reinstall_package,.venv,opencv-python-headless)
	touch $@

# `shipdet detect` and `shipdet survey`, without PyTorch.
field: | .venv-uv/installed
	$(call create_environment,.venv-field)
	$(call install_into,.venv-field) -r field.txt
	$(call install_into,.venv-field) --no-deps --reinstall-package shipdet .
	.venv-field/bin/python -c 'import cv2' 2>/dev/null || \
		$(call install_into,.venv-field) --reinstall --no-deps $$(grep ^opencv field.txt | sed s/python/python-headless/)

demo: install
	$(BIN)/python -m shipdet.train +experiment=demo hydra.run.dir=$(DEMO)/training
	$(BIN)/shipdet export $(DEMO)/training --out $(DEMO)/harbour.onnx
	$(BIN)/python -m shipdet.data.harbours.flight $(DEMO)/flight
	$(BIN)/shipdet survey $(DEMO)/flight/flight.MP4 --model $(DEMO)/harbour.onnx --out $(DEMO)/survey \
		--takeoff-height 0 --deck-height 1.5
	@echo "To review the survey in your browser, run: $(BIN)/shipdet review $(DEMO)/survey"

# Two workers of one thread each: the tests spend most of their time starting processes.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Ultralytics is AGPL, so it gets an environment of its own.
.venv-peer/$(INSTALLED): | .venv-uv/installed
	$(call create_environment,.venv-peer)
	$(call install_into,.venv-peer) ultralytics onnx onnxruntime onnxslim openvino nncf lap
	touch $@

bench: install .venv-peer/$(INSTALLED)
	$(BIN)/python benchmarks/time_to_accuracy.py $(TEST_DATA)/..
	$(BIN)/python benchmarks/inference.py $(TEST_DATA)/..
	$(BIN)/python benchmarks/pretrained_models.py $(TEST_DATA)/..
	$(BIN)/python benchmarks/fine_tuning.py
	$(BIN)/python benchmarks/checking.py
	$(BIN)/python benchmarks/commands.py $(TEST_DATA)/..

# After `make bench`, whose exports it times. TrackEval would bring a second OpenCV, so it comes alone.
bench-survey: install .venv-peer/$(INSTALLED)
	$(call install_into,.venv) --no-deps trackeval
	$(BIN)/python benchmarks/survey_accuracy.py $(TEST_DATA)/..
	$(BIN)/python benchmarks/tracking.py $(TEST_DATA)/..
	$(BIN)/python benchmarks/survey_speed.py $(TEST_DATA)/..
	$(BIN)/python benchmarks/long_flight.py $(TEST_DATA)/..
	$(BIN)/python benchmarks/review.py
	$(BIN)/python benchmarks/review_suggestions.py

bench-gpu: install .venv-peer/$(INSTALLED)
	$(BIN)/python benchmarks/gpu_training.py $(TEST_DATA)/hrsc2016 --output benchmarks/results/gpu.json
	$(BIN)/python benchmarks/gpu_sweep.py $(TEST_DATA)/hrsc2016 --output benchmarks/results/gpu-sweep.json
