# Programs built against an earlier release rely on each line of c_tests/abi.txt. A line may be added, but never changed
# or removed within a major version, except that a struct with a struct_size may grow at its end.
tools/list-abi | diff c_tests/abi.txt -

echo "The library exports each function of the list."
install_release
grep -oP '\w+(?= \()' c_tests/abi.txt | grep '^sparq_\|^libxsmm_' | sort >"$WORK/listed"
nm -Dj --defined-only "$PREFIX/lib/libsparq.so" | sort | diff "$WORK/listed" -
