# The C clients under AddressSanitizer and its leak check, against a library that is instrumented too.

# -Zsanitizer is unstable, which RUSTC_BOOTSTRAP waives for this crate alone. Calls in place of inline checks, and little
# optimisation, keep the build short. So does leaving overflow checks to the step `test`.
RUSTC_BOOTSTRAP=sparq CARGO_PROFILE_DEV_OPT_LEVEL=1 CARGO_PROFILE_DEV_OVERFLOW_CHECKS=false \
  cargo rustc --locked --lib --crate-type cdylib --target-dir target/sanitizer -- \
  -Zsanitizer=address -Cllvm-args=-asan-instrumentation-with-call-threshold=0
cp target/sanitizer/debug/libsparq.so "$WORK/libsparq.so.0"
nm -D "$WORK/libsparq.so.0" | grep -c __asan_load

check_client() {
  local client=$WORK/${1//\//.}.out
  gcc -O1 -g1 -Wall -Wextra -Werror -fsanitize=address -ffp-contract=off -Iinclude -Iinclude/sparq/libxsmm \
    -Ic_tests/support "$1" "$WORK/libsparq.so.0" -Wl,-rpath,"$WORK" -pthread -lm -ldl -o "$client"
  cd c_tests/vectors
  # The portable level, and the best one. Only the first has no masked loads, which the sanitizer may not see.
  SPARQ_TEST_SMALL=1 SPARQ_ISA=portable "$client" >/dev/null
  "$client" >/dev/null
  echo "$1 is clean"
}
export -f check_client

# Clients that replace the allocator, or limit or measure the address space, cannot share a process with the sanitizer.
grep -L 'heap\.h\|RLIMIT_AS\|process_memory' c_tests/{sparq,libxsmm}/*.c |
  xargs -P "$(nproc)" -I{} bash -ec 'check_client {}'
