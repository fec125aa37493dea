# Builds and tests natively on each system. .ci/run has the deeper checks, which need Debian.
name: Systems

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  native:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Linux x86-64, runner: ubuntu-24.04, rust: 1.94.0 }
          - { name: Linux AArch64, runner: ubuntu-24.04-arm, rust: 1.94.0 }
          - { name: macOS AArch64, runner: macos-15, rust: 1.94.0 }
          - { name: Windows MSVC, runner: windows-2025, rust: 1.94.0 }
          - { name: Windows MinGW, runner: windows-2025, rust: 1.94.0-x86_64-pc-windows-gnu }
    defaults:
      run:
        shell: bash
    env:
      RUSTUP_TOOLCHAIN: ${{ matrix.rust }}
      # The clients need pthreads, so MSVC runs only the outside project.
      CLIENTS: ${{ matrix.name == 'Windows MSVC' && 'OFF' || 'ON' }}
      # The package and the wheel share one release build.
      CARGO_DIR: ${{ github.workspace }}/target
      CMAKE_BUILD_PARALLEL_LEVEL: 4
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update

      - name: Choose MinGW
        if: matrix.name == 'Windows MinGW'
        run: printf '%s\n' CMAKE_GENERATOR=Ninja CC=gcc CXX=g++ LDFLAGS=-static >>"$GITHUB_ENV"

      - name: Rust tests
        run: cargo test --locked --lib

      - name: Build and install
        run: |
          cmake -S . -B build/main -DSPARQ_BUILD_TESTS="$CLIENTS" -DSPARQ_CARGO_TARGET_DIR="${CARGO_DIR//\\//}"
          cmake --build build/main --config Release
          cmake --install build/main --config Release --prefix "$PWD/build/prefix"
          cpack --config build/main/CPackConfig.cmake -C Release -B build/dist

      - name: C and C++ clients
        if: env.CLIENTS == 'ON'
        run: ctest --test-dir build/main --parallel 4 --no-tests=error --output-on-failure

      - name: An outside project
        run: |
          cmake -S c_tests/consumer -B build/consumer -DCMAKE_PREFIX_PATH="$PWD/build/prefix"
          cmake --build build/consumer --config Release
          cd build/consumer
          if [ -d Release ]; then cd Release; fi
          for program in shared static drop_in together mace; do "./$program"; done
          if [ "$RUNNER_OS" = Windows ]; then ./windows_host; fi

      - name: The ONNX Runtime plug-in
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          # Only the headers of the oldest supported runtime are needed, and they suit any system.
          runtime=onnxruntime-linux-x64-1.24.2
          gh release download v1.24.2 --repo microsoft/onnxruntime --pattern $runtime.tgz --dir build
          tar -xf build/$runtime.tgz -C build $runtime/include
          python -m pip wheel --no-deps -w build/dist ./plugins/onnxruntime \
            --config-settings cmake.define.ONNXRUNTIME_INCLUDE_DIR="${GITHUB_WORKSPACE//\\//}/build/$runtime/include" \
            --config-settings cmake.define.SPARQ_CARGO_TARGET_DIR="${CARGO_DIR//\\//}"
          python -m pip install build/dist/*.whl -r plugins/onnxruntime/tests/requirements.txt
          python -m pytest -q plugins/onnxruntime/tests

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: |
            build/dist/*.tar.gz
            build/dist/*.zip
            build/dist/*.whl
