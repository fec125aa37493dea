# Outside projects take the library in each supported way, shared and static.
install_release
apt_install git make pkg-config
version=$(cargo pkgid | grep -o '[0-9.]*$')

linkage() { if readelf -d "$1" | grep -F libsparq.so >/dev/null; then echo shared; else echo static; fi; }

# consume NAME CMAKE_ARGUMENT...
consume() {
  local build=$WORK/$1
  echo "-- $1"
  cmake -S c_tests/consumer -B "$build" "${@:2}" >/dev/null
  for kind in shared static; do
    cmake "$build" -DSPARQ_STATIC="$([ $kind = static ] && echo ON || echo OFF)" >/dev/null
    cmake --build "$build"
    test "$("$build/$kind") $(linkage "$build/$kind")" = "$version $kind"
    for program in drop_in together mace; do
      test "$(linkage "$build/$program")" = $kind
      "$build/$program"
    done
  done
}

cmake --install build/ci/release --prefix "$WORK/installed" >/dev/null
moved=$WORK/moved
mv "$WORK/installed" "$moved"
consume find_package -DCMAKE_PREFIX_PATH="$moved"

echo "-- an unknown component gets a list of the known ones"
if cmake "$WORK/find_package" -DWANTED=blas &>"$WORK/unknown"; then exit 1; fi
tr -s ' \n' ' ' <"$WORK/unknown" | grep -o 'no component blas.*fbgemm, mace, executorch'

consume add_subdirectory -G Ninja -DSOURCE_TREE="$PWD" -DSPARQ_CARGO_TARGET_DIR="$PWD/target"

# The repository holds the output of `cargo package`, and that must be enough to compile the crate.
cargo package --locked --allow-dirty --no-verify --target-dir "$WORK"
tar -xf "$WORK/package/sparq-$version.crate" -C "$WORK"
repository=$WORK/sparq-$version
git -C "$repository" init -qb main
git -C "$repository" add .
git -C "$repository" -c user.name=CI -c user.email=ci@example.invalid commit -qm Package
cargo check --locked --lib --manifest-path "$repository/Cargo.toml" --target-dir "$WORK/check"

# A second release build would take minutes to give the same library. This Cargo makes sure that it was started on the
# same sources as the checkout's, then runs there, where it finds its work done.
cat >"$WORK/cargo" <<END
#!/bin/sh -e
for source in src build.rs; do diff -r "\$source" "$PWD/\$source"; done
cd "$PWD"
exec cargo "\$@"
END
chmod +x "$WORK/cargo"
mkdir -p "$WORK/FetchContent/_deps/sparq-build"
ln -s "$PWD/target" "$WORK/FetchContent/_deps/sparq-build/cargo"
consume FetchContent -DGIT_URL="file://$repository" -DSPARQ_CARGO="$WORK/cargo"

echo "-- pkg-config"
export PKG_CONFIG_PATH=$moved/lib/pkgconfig
test "$(pkg-config --modversion sparq)" = "$version"
read -ra shared_flags < <(pkg-config --cflags --libs sparq)
read -ra static_flags < <(pkg-config --cflags --libs --static sparq)
cc c_tests/consumer/version.c "${shared_flags[@]}" -Wl,-rpath,"$moved/lib" -o "$WORK/shared"
cc c_tests/consumer/version.c "${static_flags[@]}" -static -o "$WORK/static"
for kind in shared static; do test "$("$WORK/$kind") $(linkage "$WORK/$kind")" = "$version $kind"; done

echo "-- beside another Rust static library, in both orders"
for lto in fat off; do
  rustc -O -Clto=$lto --edition 2024 --crate-type staticlib c_tests/consumer/other_library.rs -o "$WORK/libother.a"
  for order in "-lother -l:libsparq.a" "-l:libsparq.a -lother"; do
    cc -Ic_tests/support -I"$moved/include"{,/sparq/libxsmm} c_tests/consumer/two_runtimes.c \
      -L"$WORK" -L"$moved/lib" $order -lpthread -ldl -lm -o "$WORK/two_runtimes"
    "$WORK/two_runtimes"
  done
done
