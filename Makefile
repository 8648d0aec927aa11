PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
SERVERS := $(CURDIR)/.venv/servers
EXTENSION := python/warpquet/_native.abi3.so
TORCH := target/torch
FILE ?= target/demo/lineitem.parquet
# Tries the files, pickles and signatures of earlier releases on this build. It is kept outside the repository.
RELEASE_CHECK := $(wildcard ../shared/released/check.py)
CPP_FILES := $(wildcard kernels/*/*.cu* tests/simulator/*.cpp tests/simulator/*.cc tests/simulator/*.h)
site_packages = $$($(1)/python -c 'import site; print(site.getsitepackages()[0])')

# The build, clippy and the Rust tests share one set of compiled dependencies.
export PYO3_PYTHON := $(BIN)/python
export PYO3_BUILD_EXTENSION_MODULE := 1

.PHONY: servers build demo test test-torch lint format docs chart wheel

build: .venv/build.installed
	cargo build --release --locked $(CHECKS)
	cp --remove-destination --update target/release/libwarpquet.so $(EXTENSION)

demo: build $(if $(filter file,$(origin FILE)),$(FILE))
	$(BIN)/python -m warpquet --check "$$FILE"
demo: export FILE := $(FILE)

# Tests run with overflow checks in this crate alone, so they share the compiled dependencies with every other build.
test test-torch: CHECKS := --config profile.release.package.warpquet.overflow-checks=true
# The Rust tests are few and short, so optimising the crate a second time would take far longer than they do.
test: UNOPTIMISED := --config profile.release.package.warpquet.opt-level=0

test: export PATH := $(PATH):$(BIN):$(SERVERS)/bin:$(SERVERS)/node_modules/.bin
test: build lint docs
	cargo test --release --locked $(CHECKS) $(UNOPTIMISED)
	tests/simulator/run $(BIN)/pytest --quiet --numprocesses=auto --maxprocesses=8
	$(if $(RELEASE_CHECK),tests/simulator/run $(BIN)/python $(RELEASE_CHECK))

# With these, the tests of object stores use MinIO and Azurite, and without them moto. This needs micromamba and npm.
servers: $(SERVERS)/installed

# The tests that need PyTorch, with its CPU build from conda-forge. This needs micromamba.
test-torch: build $(TORCH)/installed
	tests/simulator/run $(TORCH)/bin/python -m pytest --quiet --numprocesses=auto --maxprocesses=8 -k 'torch or training'
	$(if $(RELEASE_CHECK),tests/simulator/run $(TORCH)/bin/python $(RELEASE_CHECK))

lint: .venv/test.installed
	cargo fmt --check
	cargo clippy --release --locked --all-targets -- --deny warnings
	$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/stubtest --mypy-config-file pyproject.toml --allowlist tests/stubtest_allowlist.txt warpquet

format: .venv/test.installed
	cargo fmt
	$(BIN)/clang-format -i $(CPP_FILES)
	$(BIN)/ruff format

# The docstrings of the native classes come from the built extension. ruff, on the PATH, formats the signatures.
docs: build .venv/docs.installed
	PATH="$(BIN):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build --strict

# RESULTS names a new file from `benchmarks/read.py --output`, which then replaces benchmarks/results/read.md.
chart: .venv/test.installed
	$(BIN)/python benchmarks/chart.py $(RESULTS)

# zig links against an old glibc, so no container is needed. Its own unwinder must not be used: at exit, Python ends
# daemon threads through libgcc's, and the two crash when they meet.
wheel: .venv/wheel.installed
	PATH="$(BIN):$$PATH" maturin build --release --locked --zig --compatibility manylinux_2_28 --out dist \
		-- -C link-arg=$(shell $(CC) -print-file-name=libgcc_s.so.1)
	PATH="$(BIN):$$PATH" maturin sdist --out dist

target/demo/lineitem.parquet: | .venv/demo.installed
	$(BIN)/tpchgen-cli parquet --scale-factor 0.1 --tables lineitem --output-dir $(@D)

# The environment imports the package from python/, where `build` puts the extension.
.venv/created:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'pip>=25.1'
	echo "$(CURDIR)/python" > "$(call site_packages,$(BIN))/warpquet.pth"
	touch $@

$(SERVERS)/installed: | .venv/created
	rm -rf $(SERVERS)
	micromamba create --yes --quiet --prefix $(SERVERS) --channel conda-forge minio-server
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix $(SERVERS) azurite@3.37
	touch $@

# PyTorch runs in conda's interpreter, which finds every other package in the virtual environment. It loads conda's
# C++ library first, since pyarrow would load the system's, which may be too old for PyTorch.
$(TORCH)/installed: .venv/test.installed
	rm -rf $(TORCH)
	micromamba create --yes --quiet --prefix $(CURDIR)/$(TORCH) --channel conda-forge 'pytorch-cpu>=2.9' pip \
		python=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())')
	echo "import ctypes, site; ctypes.CDLL('$(CURDIR)/$(TORCH)/lib/libstdc++.so.6'); \
		site.addsitedir('$(call site_packages,$(BIN))')" > "$(call site_packages,$(TORCH)/bin)/venv.pth"
	$(TORCH)/bin/python -m pip install --quiet --no-deps 'torchdata==0.11.*'
	touch $@

.venv/%.installed: pyproject.toml .venv/created
	$(BIN)/pip install --quiet --group $*
	touch $@
