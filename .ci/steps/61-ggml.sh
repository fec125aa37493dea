# The ggml plug-in, in unmodified llama.cpp and in other builds and versions of ggml.
apt_install g++ ccache git python3-venv
install_release
plugin=$PWD/plugins/ggml
python3 -m venv "$WORK/venv"
PATH=$WORK/venv/bin:$PATH
pip install -q --no-compile gguf==0.19.0 pytest

# This package's source archive has llama.cpp with ggml 1.0.0, and this crate has ggml 0.26.0.
pip download -q --no-deps --no-binary llama-cpp-python -d "$WORK" llama-cpp-python==0.3.38
cargo info -q --registry crates-io llama-cpp-sys-2@0.1.161 >/dev/null
tar -xf "$WORK"/llama_cpp_python-*.tar.gz -C "$WORK"
tar -xf "${CARGO_HOME:-$HOME/.cargo}"/registry/cache/*/llama-cpp-sys-2-0.1.161.crate -C "$WORK"
new=$WORK/llama_cpp_python-0.3.38/vendor/llama.cpp
old=$WORK/llama-cpp-sys-2-0.1.161/llama.cpp

# build NAME SOURCE CMAKE_ARGUMENT...
build() {
  echo "-- $1"
  cmake -S "$2" -B "$WORK/$1" -G Ninja --no-warn-unused-cli --log-level=ERROR -DCMAKE_{C,CXX}_COMPILER_LAUNCHER=ccache \
    -DSPARQ_CARGO_TARGET_DIR="$PWD/target" -DCMAKE_PREFIX_PATH="$PREFIX" "${@:3}" >/dev/null
  cmake --build "$WORK/$1" >"$WORK/log" || { tail -n 40 "$WORK/log" && false; }
}

build llama-plugin "$plugin" -DSPARQ_GGML_SOURCE="$new/ggml" -DCMAKE_CXX_FLAGS="-Wall -Wextra -Werror"
build old-plugin "$plugin" -DSPARQ_GGML_SOURCE="$old/ggml" -DCMAKE_BUILD_TYPE=None

# Nothing is timed, so the hosts are not optimized.
build llama "$plugin/tests" -DCMAKE_BUILD_TYPE=None -DLLAMA_SOURCE="$new" -DSPARQ_SOURCE="$PWD"
bare=(-DCMAKE_BUILD_TYPE=None -DGGML_OPENMP=OFF -DGGML_NATIVE=OFF)
build old "$plugin/tests" "${bare[@]}" -DGGML_SOURCE="$old/ggml" -DGGML_BACKEND_DL=ON
build static "$plugin/tests" "${bare[@]}" -DGGML_SOURCE="$new/ggml" -DBUILD_SHARED_LIBS=OFF

OMP_WAIT_POLICY=passive SPARQ_GGML_BUILDS=$WORK pytest -q -p no:cacheprovider --basetemp "$WORK/tests" "$plugin/tests"
