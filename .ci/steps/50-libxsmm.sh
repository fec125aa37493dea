# A client of Debian's libxsmm gives the same results when sparq comes first on its link line.
if [ "$(uname -m)" != x86_64 ]; then
  echo "Skipped: Debian has libxsmm for x86-64 alone."
  exit
fi
apt_install libxsmm-dev
install_release

strict=(-O2 -Wall -Wextra -Werror)
original=(-lxsmm -lxsmmnoblas -lpthread -ldl -lm)
cc "${strict[@]}" -Ic_tests/support -c c_tests/originals/libxsmm.c -o "$WORK/client.o"
cc "$WORK/client.o" "${original[@]}" -o "$WORK/theirs"
cc "$WORK/client.o" -L"$PREFIX/lib" -lsparq -Wl,-rpath,"$PREFIX/lib" "${original[@]}" -o "$WORK/ours"
test "$(nm -u "$WORK/ours" | grep -c libxsmm_spmdm_)" = 8
"$WORK/theirs" write | "$WORK/ours" compare

echo "Our header can come before or after the original's."
ours=include/sparq/libxsmm/libxsmm_spmdm.h
for headers in "-include $ours -include libxsmm.h" "-include libxsmm_typedefs.h -include $ours"; do
  for language in "c -std=c11" "c++ -std=c++11"; do
    cc "${strict[@]}" -fsyntax-only $headers -x $language /dev/null
  done
done
