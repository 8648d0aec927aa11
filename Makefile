PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
EXTENSION := python/warpquet/_native.abi3.so
FILE ?= target/demo/lineitem.parquet
CPP_FILES := $(wildcard kernels/*/*.cu* tests/simulator/*.cpp tests/simulator/*.cc tests/simulator/*.h)

# The build, clippy and the Rust tests share one set of compiled dependencies.
export PYO3_PYTHON := $(BIN)/python
export PYO3_BUILD_EXTENSION_MODULE := 1

.PHONY: build demo test lint format wheel

build: .venv/build.installed
	cargo build --release --locked
	cp --remove-destination --update target/release/libwarpquet.so $(EXTENSION)

demo: build $(if $(filter file,$(origin FILE)),$(FILE))
	$(BIN)/python -m warpquet --check "$$FILE"
demo: export FILE := $(FILE)

test: build lint
	cargo test --release --locked
	tests/simulator/run $(BIN)/pytest --quiet --numprocesses=auto --maxprocesses=8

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
	echo "$(CURDIR)/python" > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/warpquet.pth"
	touch $@

.venv/%.installed: pyproject.toml .venv/created
	$(BIN)/pip install --quiet --group $*
	touch $@
