# The library as it ships, through the CMake targets, at the level that it picks. The step `test` covers the other levels.
build_clients
cc -Wall -Wextra -Werror -I"$PREFIX/include" c_tests/consumer/isa.c -L"$PREFIX/lib" -lsparq -Wl,-rpath,"$PREFIX/lib" \
  -o "$WORK/isa"
ctest --test-dir build/ci/release --parallel "$(nproc)" --no-tests=error --output-on-failure -R "\.$("$WORK/isa")\$" |
  grep -v 'Start '
