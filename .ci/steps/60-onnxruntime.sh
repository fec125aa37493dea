# The plug-in's wheel, built as a user would against the oldest ONNX Runtime's headers, and tested in a fresh environment.
apt_install g++ python3-venv
install_release
plugin=$PWD/plugins/onnxruntime
target=$PWD/target
export CXXFLAGS="-Wall -Wextra -Werror"
cd "$WORK"

python3 -m venv venv
PATH=$WORK/venv/bin:$PATH
{
  pip install -q --no-compile -r "$plugin/tests/requirements.txt"
  pip install -q --no-compile --no-deps --target oldest onnxruntime==1.24.2
  pip install -q --no-compile --no-deps --target too-old onnxruntime==1.23.2
} &
installing=$!
# The build fetches the headers, unless CMAKE_PREFIX_PATH names an unpacked release archive.
pip wheel -q --no-deps -w . "$plugin" -C build-dir="$WORK/wheel" -C cmake.define.SPARQ_CARGO_TARGET_DIR="$target"
wait $installing
pip install -q --no-compile ./*.whl
pytest -q -p no:cacheprovider --basetemp tests "$plugin/tests" &
testing=$!
trap 'kill $testing 2>/dev/null || true' EXIT

echo "The C++ example runs the library that CMake installs, on the runtime that the Python package holds."
headers=$(sed -n 's/^ONNXRUNTIME_INCLUDE_DIR:PATH=//p' wheel/CMakeCache.txt)
# The wheel has tested the optimized code, and this build is several times quicker without that.
cmake -S "$plugin" -B build -G Ninja -DCMAKE_BUILD_TYPE=None -DONNXRUNTIME_INCLUDE_DIR="$headers" \
  -DCMAKE_INSTALL_LIBDIR=lib -DSPARQ_CARGO_TARGET_DIR="$target" >/dev/null
cmake --build build
cmake --install build --prefix "$WORK/installed"
ln -s venv/lib/*/site-packages/onnxruntime/capi/libonnxruntime.so.* libonnxruntime.so.1
g++ -std=c++17 $CXXFLAGS -isystem "$headers" "$plugin/example/session.cc" libonnxruntime.so.1 -Wl,-rpath,"$WORK" -o session
PYTHONPATH=$plugin/tests python -c 'import graphs, numpy, onnx
g = graphs.Graph()
onnx.save(g.model(g.MatMul(g.input((1, 128)), 3 * numpy.eye(128, 64, dtype="f"))), "triple.onnx")'
SPARQ_VERBOSE=1 ./session installed/lib/libonnxruntime_ep_sparq.so triple.onnx 2>log | grep -x 3
grep sparq_linear_run_with log

echo "The oldest runtime that the plug-in supports runs it, and an older one is told what is needed."
PYTHONPATH=$WORK/oldest pytest -q -p no:cacheprovider --basetemp oldest-tests \
  "$plugin"/tests/test_{sessions,rounding,attention,layout}.py
if PYTHONPATH=$WORK/too-old sparq-onnx compare triple.onnx 2>log; then exit 1; fi
grep 'needs ONNX Runtime 1.24' log
wait $testing
