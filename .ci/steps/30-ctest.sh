# The clients again, through the CMake targets and against the library as it ships.
install_release
cmake --build build/ci/release
ctest --test-dir build/ci/release --parallel "$(nproc)" --no-tests=error --output-on-failure | grep -v 'Start \|Skipped\|did not run'
