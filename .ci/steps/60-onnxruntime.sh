# The plug-in's wheel, built against the oldest ONNX Runtime that it supports, and tested in a fresh environment.
apt_install g++ python3-venv
install_release
plugin=$PWD/plugins/onnxruntime
strict="-Wall -Wextra -Werror"

# ONNXRUNTIME_PREFIX may name an unpacked release archive. Only the headers are needed, and they suit any CPU.
headers=${ONNXRUNTIME_PREFIX:-$PWD/build/ci/onnxruntime}
[ -d "$headers/include" ] ||
  micromamba create -qy -p "$headers" -c conda-forge --platform linux-64 --no-deps 'onnxruntime-cpp=1.24.2=*cpu'

python3 -m venv "$WORK/venv"
PATH=$WORK/venv/bin:$PATH
CMAKE_PREFIX_PATH=$headers CXXFLAGS=$strict pip wheel -q --no-deps -w "$WORK" "$plugin" \
  --config-settings cmake.define.SPARQ_CARGO_TARGET_DIR="$PWD/target"
cmake -S "$plugin" -B "$WORK/build" -G Ninja -DCMAKE_PREFIX_PATH="$headers" -DCMAKE_INSTALL_LIBDIR=lib \
  -DSPARQ_CARGO_TARGET_DIR="$PWD/target" >/dev/null
cmake --build "$WORK/build"
cmake --install "$WORK/build" --prefix "$WORK/installed"
cd "$WORK"
pip install -q --no-compile ./*.whl -r "$plugin/tests/requirements.txt"
pytest -q -p no:cacheprovider --basetemp "$WORK/tests" "$plugin/tests"

echo "The C++ example runs the library that CMake installs, on the runtime that the Python package holds."
library=installed/lib/libonnxruntime_ep_sparq.so
ln -s "$WORK"/venv/lib/*/site-packages/onnxruntime/capi/libonnxruntime.so.* libonnxruntime.so.1
g++ -std=c++17 $strict -isystem "$(dirname "$(find "$headers/include" -name onnxruntime_cxx_api.h | head -n 1)")" \
  "$plugin/example/session.cc" libonnxruntime.so.1 -Wl,-rpath,"$WORK" -o session
PYTHONPATH=$plugin/tests python -c 'import graphs, numpy, onnx
g = graphs.Graph()
onnx.save(g.model(g.MatMul(g.input((1, 128)), 3 * numpy.eye(128, 64, dtype="f"))), "triple.onnx")'
SPARQ_VERBOSE=1 ./session "$library" triple.onnx 2>log | grep -x 3
grep sparq_linear_run_with log

echo "The oldest runtime that the plug-in supports runs it, and an older one is told what is needed."
pip install -q --no-compile onnxruntime==1.24.2
sparq-onnx compare triple.onnx --quantize int8 --seconds 0 | grep 'took 1 of 1'
pip install -q --no-compile onnxruntime==1.23.2
if sparq-onnx compare triple.onnx 2>log; then exit 1; fi
grep 'needs ONNX Runtime 1.24' log
