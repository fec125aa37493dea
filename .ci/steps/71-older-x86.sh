# The one x86-64 binary on older CPUs, under qemu: it picks their level, and uses no instruction that they lack.
if [ "$(uname -m)" != x86_64 ]; then
  echo "Skipped: the host builds no x86-64 library."
  exit
fi
apt_install qemu-user
build_clients
cc -O2 -Wall -Wextra -Werror -I"$PREFIX/include" c_tests/consumer/isa.c -L"$PREFIX/lib" -lsparq \
  -Wl,-rpath,"$PREFIX/lib" -o "$WORK/isa"
clients=$(find "$PWD/build/ci/release/c_tests" -maxdepth 1 -type f -executable)
cd c_tests/vectors

# check_cpu CPU LEVEL
check_cpu() {
  echo "-- $1 runs at $2"
  export QEMU_CPU=$1,check=off
  test "$(qemu-x86_64 "$WORK/isa")" = "$2"
  SPARQ_ISA=$2 SPARQ_TEST_SMALL=1 xargs -d '\n' -n 1 -P "$(nproc)" qemu-x86_64 <<<"$clients"
}
check_cpu Nehalem portable
export SPARQ_TEST_READABLE_GUARDS=1
check_cpu Haswell avx2
echo "-- Zen 2 has a micro-kernel of its own for sparse floats"
SPARQ_ISA=avx2 SPARQ_TEST_SMALL=1 qemu-x86_64 -cpu EPYC-Rome,check=off "$(grep 'sparq.operators$' <<<"$clients")"
