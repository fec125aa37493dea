# What can be checked for MSVC and macOS without their SDKs: the library's lints, and the headers under MSVC's rules.
apt_install clang g++-mingw-w64-x86-64-posix
use_rust_with x86_64-pc-windows-msvc aarch64-apple-darwin
cargo clippy --quiet --locked --lib --target-dir target/other-systems \
  --target x86_64-pc-windows-msvc --target aarch64-apple-darwin -- -D warnings

strict=(-Wall -Wextra -Werror -pedantic -Wshorten-64-to-32 -Iinclude)
echo "The C headers compile for MSVC's own target."
for header in include/sparq.h include/sparq/libxsmm/*.h; do
  echo "#include \"$header\"" | clang --target=x86_64-pc-windows-msvc -ffreestanding "${strict[@]}" -fsyntax-only -xc -
done

# Microsoft's C++ library is not free to install, so MinGW's stands in. ExecuTorch's adapters need its tree.
echo "Each header compiles as C++ after windows.h, with no GNU extension."
mapfile -t headers < <(find include -name '*.h*' -not -path '*/executorch/*' | sort)
library=$(x86_64-w64-mingw32-g++-posix -print-file-name=include)/c++
cxx=(clang++ --target=x86_64-w64-mingw32 -std=c++14 -fms-extensions -nostdlibinc
  -isystem"$library"{,/x86_64-w64-mingw32} -idirafter /usr/x86_64-w64-mingw32/include
  "${strict[@]}" -Iinclude/sparq{,/gemmlowp,/gemmlowp/meta,/fbgemm,/mace})
{
  echo '#include <windows.h>'
  grep -hoP '^#include <(?!sparq)[\w.]+>' "${headers[@]}" | sort -u
} >"$WORK/system.h"
"${cxx[@]}" -xc++-header "$WORK/system.h" -o "$WORK/system.pch"
cxx+=(-include-pch "$WORK/system.pch" -isystem c_tests/support -include msvc_rules.h -fsyntax-only -xc++ -)
for header in "${headers[@]}"; do
  "${cxx[@]}" <<<"#include \"$header\"" || failed=1
done
test -z "${failed:-}"

echo "The same check refuses an attribute, a clash with max, and a 64-bit long."
for fault in 'int x __attribute__((unused));' 'int max(int);' 'long f(int64_t x) { return x; }'; do
  if "${cxx[@]}" <<<"$fault" 2>/dev/null; then exit 1; fi
done
