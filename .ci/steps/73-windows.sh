# The MinGW build under wine: vectors and argument tests at each level of the host, then an outside project.
if [ "$(uname -m)" != x86_64 ]; then
  echo "Skipped: wine runs x86-64 programs only on an x86-64 host."
  exit
fi
apt_install cmake ninja-build g++-mingw-w64-x86-64-posix wine wine64
triple=x86_64-pc-windows-gnu
if command -v micromamba >/dev/null && [ ! -d "$(rustc --print target-libdir --target $triple)" ]; then
  # conda-forge has no standard library for this target, so Cargo builds one, which RUSTC_BOOTSTRAP allows.
  use_rust_with src
  export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_unwind
else
  use_rust_with $triple
fi

export WINEPREFIX=$WORK/wine WINEDEBUG=-all WINEPATH=$WORK/dlls WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe='
mkdir "$WINEPREFIX" "$WINEPATH"
x86_64-w64-mingw32-gcc-posix -shared c_tests/support/wine_random.c -o "$WINEPATH/bcryptprimitives.dll"
# Without a lasting server, wine would boot again for each program.
wineserver --persistent
trap 'wineserver --kill' EXIT
wineboot &>"$WORK/boot.log"

# Optimising would take minutes, and other steps test the optimised kernels.
export CARGO_PROFILE_RELEASE_OPT_LEVEL=0
clients=(libxsmm.{vectors,arguments} gemmlowp.{meta_vectors,template_vectors,eight_bit_int_gemm} fbgemm.vectors
  mace.gem{m,v}_{f32,bf16} sparq.{conv_vectors,arguments})
mingw=(--toolchain "$PWD/cmake/x86_64-w64-mingw32.cmake")
build=$WORK/build
cmake -S . -B "$build" -G Ninja "${mingw[@]}" -DSPARQ_BUILD_TESTS=ON -DCMAKE_BUILD_TYPE=Debug \
  -DCMAKE_C{,XX}_FLAGS_DEBUG= -DSPARQ_CARGO_TARGET_DIR="$PWD/target/windows" >/dev/null
cmake --build "$build" --target "${clients[@]}" -- --quiet
SPARQ_TEST_SMALL=1 ctest --test-dir "$build" --parallel "$(nproc)" --no-tests=error --output-on-failure \
  -R "^($(IFS='|' && echo "${clients[*]}"))\.(portable|avx)" | grep -v 'Start '

echo "-- find_package, on the unpacked archive and with a multi-configuration generator"
cpack --config "$build/CPackConfig.cmake" -B "$WORK" >/dev/null
(cd "$WORK" && cmake -E tar xf sparq-*-windows-gnu-x86_64.zip && mv sparq-*/ unpacked)
cmake -S c_tests/consumer -B "$WORK/consumer" -G 'Ninja Multi-Config' "${mingw[@]}" \
  -DCMAKE_PREFIX_PATH="$WORK/unpacked" -DCMAKE_EXE_LINKER_FLAGS=-static >/dev/null
cmake --build "$WORK/consumer" --config Release --target shared static windows_host -- --quiet
version=$(cargo pkgid | grep -o '[0-9.]*$')
cd "$WORK/consumer/Release"
wine shared.exe | grep -F "$version"
wine windows_host.exe
rm sparq.dll
wine static.exe | grep -F "$version"
