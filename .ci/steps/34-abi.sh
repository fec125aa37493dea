# Programs built against an earlier release rely on each line of c_tests/abi.txt. A line may be added, but never changed
# or removed within a major version, except that a struct with a struct_size may grow at its end. The step `symbols`
# checks that the library exports what the headers declare.
tools/list-abi | diff c_tests/abi.txt -

echo "A program with the declarations of release 0.1.0 runs on this library."
install_release
cc -std=c99 -Wall -Wextra -Werror -pedantic c_tests/released/client.c -L"$PREFIX/lib" -lsparq \
  -Wl,-rpath,"$PREFIX/lib" -o "$WORK/client"
"$WORK/client"
