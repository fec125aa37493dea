# AArch64 under qemu: lints, the Rust tests, the clients on three CPUs, and sparq beside gemmlowp's own Arm code.
apt_install cmake ninja-build qemu-user libgemmlowp-dev python3
if [ "$(uname -m)" = aarch64 ]; then apt_install g++; else apt_install g++-aarch64-linux-gnu; fi
triple=aarch64-unknown-linux-gnu
use_rust_with $triple
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64 QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
# A directory of its own keeps this step from waiting for the locks of the host's builds. The drivers are the same on every
# CPU, and the step `test` checks their arithmetic for overflow, which takes long to compile.
export CARGO_TARGET_DIR=$PWD/target/arm CARGO_PROFILE_DEV_OVERFLOW_CHECKS=false
build=$WORK/build
cross=(--locked --target $triple)

# Counting instructions takes one core, so the other builds run beside the release build and its counts.
{
  cmake -S . -B "$build" -G Ninja --toolchain "$PWD/cmake/aarch64-linux-gnu.cmake" -DSPARQ_BUILD_TESTS=ON \
    -DSPARQ_CARGO_TARGET_DIR="$CARGO_TARGET_DIR" >/dev/null
  cmake --build "$build" -- --quiet
  tools/arm-counts/count.py "$build/lib/libsparq.a"
} &
release=$!
trap wait EXIT
cargo clippy --quiet "${cross[@]}" --lib -- -D warnings
# This CPU has every level, and the Rust tests run at each.
QEMU_CPU=max PROPTEST_CASES=30 cargo test --quiet "${cross[@]}" --lib
strict=(-O1 -Wall -Wextra -Werror)
client=(aarch64-linux-gnu-g++ "${strict[@]}" -pthread -Ic_tests/support c_tests/originals/gemmlowp_meta.cc)
"${client[@]}" -isystem /usr/include/gemmlowp -o "$WORK/original"
qemu-aarch64 "$WORK/original" >"$WORK/original.txt"
wait $release

echo "No kernel calls a vector intrinsic out of line."
aarch64-linux-gnu-nm -C "$build/lib/libsparq.so" >"$WORK/symbols"
grep -qF sparq::isa::neon "$WORK/symbols"
if grep 'core_arch::\|neon::instructions::' "$WORK/symbols"; then exit 1; fi

sparq=(-Iinclude "$build/lib/libsparq.so" -Wl,-rpath,"$build/lib")
aarch64-linux-gnu-gcc "${strict[@]}" c_tests/consumer/isa.c "${sparq[@]}" -o "$WORK/isa"
"${client[@]}" -Iinclude/sparq/gemmlowp "${sparq[@]}" -o "$WORK/drop_in"

# run_clients PATTERN MILLIONS: the tests that match, with cases of up to so many million multiply-adds.
run_clients() {
  SPARQ_TEST_SMALL=$2 ctest --test-dir "$build" --parallel "$(nproc)" --no-tests=error --output-on-failure -R "$1" |
    grep -v 'Start '
}

# check_cpu CPU LEVEL: the library picks that level, and uses no instruction that the CPU lacks.
check_cpu() {
  echo "-- $1 runs at $2"
  export QEMU_CPU=$1
  test "$(qemu-aarch64 "$WORK/isa")" = "$2"
  qemu-aarch64 "$WORK/drop_in" | diff "$WORK/original.txt" -
  run_clients "\.$2\$" 1
}
check_cpu cortex-a53 neon
check_cpu cortex-a76 dotprod
check_cpu max i8mm

echo "-- Larger rows of the conformance vectors, on one CPU"
QEMU_CPU=max run_clients '(vectors|mace\..*)\.i8mm$' 200
