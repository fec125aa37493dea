# Programs built against an earlier release run on this library: the C clients, with that release's headers alone.
install_release

# check_client HEADERS SOURCE
check_client() {
  local client=$WORK/${1##*/}.${2//\//.}.out
  cc -std=c99 -O1 -Wall -Wextra -Werror -pedantic -ffp-contract=off -DRELEASED_HEADERS=1 -I"$1"{,/sparq/libxsmm} \
    -Ic_tests/support "$2" -L"$PREFIX/lib" -lsparq -Wl,-rpath,"$PREFIX/lib" -pthread -lm -ldl -o "$client"
  cd c_tests/vectors
  # The interface is the same at every level and size, which the other steps cover.
  SPARQ_TEST_SMALL=20 "$client" >/dev/null
  echo "$2 passes with the headers of ${1##*/}"
}
export -f check_client

for headers in c_tests/released/*; do
  printf '%s\n' c_tests/{sparq,libxsmm}/*.c | xargs -P "$(nproc)" -n 1 bash -ec 'check_client "$@"' - "$headers"
done
