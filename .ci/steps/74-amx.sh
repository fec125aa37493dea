# The real AMX instructions under Bochs: detection, permission, encodings and the rules on tile shapes.
if [ "$(uname -m)" != x86_64 ]; then
  echo "Skipped: the host builds no x86-64 library."
  exit
fi
if grep -qw amx_int8 /proc/cpuinfo; then
  echo "Skipped: the host has AMX, so the other steps run every test on it."
  exit
fi
install_release
cc -std=c99 -O2 -Wall -Wextra -Werror -I"$PREFIX/include" -Ic_tests/support c_tests/sparq/tiles.c \
  c_tests/support/expect_isa.c -L"$PREFIX/lib" -lsparq -Wl,-rpath,"$PREFIX/lib" -pthread -o "$WORK/tiles"
# The client fails unless the library chooses this level unasked.
SPARQ_ISA=amx SPARQ_VERBOSE=1 tools/run-on-avx512 --amx --timeout 300 "$WORK/tiles" | tee "$WORK/log"
for call in linear_run conv_run gemm_bf16; do grep -q "sparq_$call .*isa=amx path=\"dense AMX\"" "$WORK/log"; done
grep -q 'sparq_linear_run .*isa=amx path="blocks AMX"' "$WORK/log"
