# MACE's headers as MACE builds them: C++98 without exceptions or RTTI, in two translation units, alone and in a tree.
apt_install g++
install_release
cxx=(g++ -std=c++98 -fno-exceptions -fno-rtti -Wall -Wextra -Werror -pedantic -I"$PREFIX/include"
  -I"$PREFIX/include/sparq/mace")
printf '#include "micro/ops/utils/%s.h"\n' gemv gemm >"$WORK/second.cc"
for tree in '' -Ic_tests/originals/mace/tree; do
  for type in '' -DMACE_ENABLE_BFLOAT16; do
    "${cxx[@]}" $tree $type c_tests/originals/mace/matmul.cc "$WORK/second.cc" -L"$PREFIX/lib" -lsparq \
      -Wl,-rpath,"$PREFIX/lib" -o "$WORK/matmul"
    "$WORK/matmul"
  done
done
