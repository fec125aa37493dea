# What the release libraries export, and what they must not hold.
install_release
shared=$PREFIX/lib/libsparq.so

readelf -d "$shared" | grep -F 'Library soname: [libsparq.so.0]'

echo "Each library exports exactly the functions that the generated headers declare."
cc -E -P include/sparq.h include/sparq/libxsmm/libxsmm_spmdm.h |
  grep -oP '\b(sparq|libxsmm_spmdm)_\w+(?=\()' | sort -u >"$WORK/declared"
nm -Dj --defined-only "$shared" | sort | diff "$WORK/declared" -
nm -gj --defined-only "$PREFIX/lib/libsparq.a" | sort | diff "$WORK/declared" -

# A kernel that loses its inlining still gives right results, about a hundred times slower. Feature detection may call
# _xgetbv, which is no vector operation.
out_of_line_intrinsics() { nm -C "$1" | grep -F 'core_arch::' | grep -v '_xgetbv\|cpuid'; }

echo "The search finds an out-of-line intrinsic where there is one."
rustc -O --edition 2024 --crate-type cdylib c_tests/consumer/lost_inlining.rs -o "$WORK/lost_inlining.so"
out_of_line_intrinsics "$WORK/lost_inlining.so"

echo "The library has a symbol table, with no such intrinsic in it."
nm -C "$shared" | grep -cF ' sparq::'
if out_of_line_intrinsics "$shared"; then exit 1; fi
