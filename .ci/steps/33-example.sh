# The example runs by the README's command, and from the binary archive with no Rust on PATH.
examples/run

echo "SPARQ_VERBOSE logs each call, and an unknown SPARQ_ISA gets a list of the known ones."
SPARQ_VERBOSE=1 SPARQ_ISA=sse9 target/release/pruned 2>"$WORK/log"
grep 'sse9.*portable.*avx2.*neon' "$WORK/log"
grep -m1 'libxsmm_spmdm_compute_fp32_thread.*m=768 n=128 k=768' "$WORK/log"

install_release
echo "The C++ example builds as an outside project, and checks its own result."
cmake -S examples/operators -B "$WORK/operators" -G Ninja -DCMAKE_PREFIX_PATH="$PREFIX" \
  -DCMAKE_CXX_FLAGS="-Wall -Wextra -Werror" >/dev/null
cmake --build "$WORK/operators"
"$WORK/operators/operators"

cpack --config build/ci/release/CPackConfig.cmake -B "$WORK"
cd "$WORK"
mkdir bin sparq
tar -xf sparq-*.tar.gz -C sparq --strip-components=1
for tool in cc as ld; do ln -s "$(command -v $tool)" bin; done
PATH=$PWD/bin
cc -O2 -Wall -Wextra -Werror -Isparq/include -Isparq/include/sparq/libxsmm sparq/share/doc/sparq/pruned.c \
  -Lsparq/lib -lsparq -Wl,-rpath,"$PWD/sparq/lib" -o pruned
./pruned
