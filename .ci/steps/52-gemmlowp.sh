# The gemmlowp drop-in beside Debian's gemmlowp.
apt_install g++ libgemmlowp-dev
install_release
ours=$PREFIX/include/sparq
real=/usr/include/gemmlowp
cxx=(g++ -std=c++11 -Wall -Wextra -Werror -pedantic -pthread -DGEMMLOWP_ALLOW_SLOW_SCALAR_FALLBACK)
sparq=(-I"$PREFIX/include" -L"$PREFIX/lib" -lsparq -Wl,-rpath,"$PREFIX/lib")

# One client of EightBitIntGemm prints the same digests on both libraries.
client=(-O2 -ffp-contract=off -Ic_tests/support c_tests/gemmlowp/eight_bit_int_gemm.cc)
"${cxx[@]}" "${client[@]}" -isystem $real -leight_bit_int_gemm -o "$WORK/original"
"${cxx[@]}" "${client[@]}" -I"$ours/gemmlowp" "${sparq[@]}" -o "$WORK/drop_in"
"$WORK/original" >"$WORK/original.txt"
"$WORK/drop_in" | diff "$WORK/original.txt" -

# unit NAME INCLUDE... writes a translation unit that needs a complete pool and two of the functions.
unit() {
  local name=$1
  shift
  {
    printf '#include %s\n' "$@"
    echo "int $name() {
      gemmlowp::WorkersPool pool;
      const std::uint8_t six = 6;
      std::int32_t product = 0;
      gemmlowp::meta::multi_thread_gemv_i32(&pool, 2, nullptr, &six, &six, 1, 1, 0, 1, &product);
      return product == 42 && gemmlowp::meta::gemv_q8_scratch(1, 1, 1, 1) > 0 ? 0 : 1;
    }"
  } >"$WORK/$name.cc"
}

# Every spelling, before and after the real headers, in one program. In gemmlowp, multi_thread_gemm.h and the legacy
# header share an include guard, and SimpleContext shows that neither of ours vanishes.
unit ours_first '"meta/legacy_multi_thread_gemm.h"' '"public/gemmlowp.h"' '"meta/multi_thread_gemm.h"'
echo 'gemmlowp::meta::SimpleContext<gemmlowp::WorkersPool> context(1, nullptr);' >>"$WORK/ours_first.cc"
unit real_first '"public/gemmlowp.h"' '"meta/multi_thread_gemm.h"' '<gemmlowp/meta/legacy_multi_thread_gemm.h>'
unit gemv_alone '"../meta/legacy_multi_thread_gemv.h"' '"eight_bit_int_gemm.h"'
cat >"$WORK/main.cc" <<'END'
#include "meta/legacy_single_thread_gemm.h"
#include <gemmlowp/eight_bit_int_gemm/eight_bit_int_gemm.h>
int ours_first(), real_first(), gemv_alone();
int main() { return ours_first() + real_first() + gemv_alone(); }
END
roots=(-I"$ours/gemmlowp" -I"$ours" -I"$ours/gemmlowp/meta")
"${cxx[@]}" "${roots[@]}" -isystem $real "$WORK"/{main,ours_first,real_first,gemv_alone}.cc "${sparq[@]}" \
  -o "$WORK/orders"
"$WORK/orders"

echo "Each header of the template API stands alone."
for header in base streams {quantized_mul,transform}_kernels multi_thread_common {single,multi}_thread_{gemm,transform}; do
  "${cxx[@]}" -I"$PREFIX/include" -DSPARQ_GEMMLOWP_STANDALONE -fsyntax-only -x c++ "$ours/gemmlowp/meta/$header.h"
done

echo "The template API passes its vectors on gemmlowp's own pool."
"${cxx[@]}" -I"$ours/gemmlowp" -isystem $real -Ic_tests/support c_tests/gemmlowp/template_vectors.cc "${sparq[@]}" \
  -o "$WORK/templates"
(cd c_tests/vectors && "$WORK/templates")

# gemmlowp's own correctness test, unchanged: moved out of its tree, then inside a tree whose meta headers are replaced.
tests=/usr/share/doc/libgemmlowp-dev/examples/test
mkdir -p "$WORK/outside/test"
cp $tests/{correctness_meta_gemm.cc,test.h} "$WORK/outside/test"
cp -r $real "$WORK/vendored"
cp -r "$WORK/outside/test" "$WORK/vendored"
cp "$ours"/gemmlowp/meta/*.h "$WORK/vendored/meta"
lenient=(g++ -std=c++11 -O1 -pthread -DGEMMLOWP_ALLOW_SLOW_SCALAR_FALLBACK)
"${lenient[@]}" -I"$ours/gemmlowp/meta" -I$real/meta "$WORK/outside/test/correctness_meta_gemm.cc" "${sparq[@]}" \
  -o "$WORK/correctness"
"$WORK/correctness" >"$WORK/correctness.txt"
tail -n 1 "$WORK/correctness.txt" | grep -qx Done.
"${lenient[@]}" -I"$PREFIX/include" -fsyntax-only "$WORK/vendored/test/correctness_meta_gemm.cc"
