# Both forms of the FBGEMM drop-in: header-only in several translation units, and as a source file of FBGEMM.
apt_install g++
install_release
ours=$PREFIX/include/sparq/fbgemm
cxx=(g++ -O1 -Wall -Wextra -Werror -pedantic -pthread -Ic_tests/support -I"$PREFIX/include")
sparq=(-L"$PREFIX/lib" -lsparq -Wl,-rpath,"$PREFIX/lib")

# Each header must stand alone.
for header in Utils ConvUtils FbgemmI8Spmdm; do echo "#include \"fbgemm/$header.h\"" >"$WORK/$header.cc"; done
"${cxx[@]}" -std=c++11 -I"$ours" "$WORK"/*.cc c_tests/fbgemm/types.cc "${sparq[@]}" -o "$WORK/header_only"
"$WORK/header_only"

# FBGEMM_INCLUDE may name the include directory of FBGEMM or of a PyTorch wheel. FBGEMM has no small package, so the
# default is our header made like FBGEMM's: it only declares the members, and has another guard.
cp -r "$ours/fbgemm" "$WORK"
sed -i 's/^  inline /  /; /FbgemmI8Spmdm.cc/d; s/SPARQ_FBGEMM/REAL_FBGEMM/' "$WORK/fbgemm/FbgemmI8Spmdm.h"
source=$ours/src/FbgemmI8Spmdm.cc
"${cxx[@]}" -std=c++20 -isystem "${FBGEMM_INCLUDE:-$WORK}" "$source" c_tests/fbgemm/vectors.cc "${sparq[@]}" \
  -o "$WORK/in_tree"
(cd c_tests/vectors && "$WORK/in_tree")

echo "The source file compiles where conv_param_t lacks the two fields that came after 2018."
sed -i 's/\b\(transposed\|output_pad\)\b/absent_&/g' "$WORK/fbgemm/ConvUtils.h"
"${cxx[@]}" -std=c++11 -isystem "$WORK" -fsyntax-only "$source"
