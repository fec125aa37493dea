# The models' engine builds against the installed package. Running them takes minutes and downloads, so that is left to
# examples/models/check.
install_release
cmake -S examples/models -B "$WORK/engine" -G Ninja -DCMAKE_PREFIX_PATH="$PREFIX" >/dev/null
cmake --build "$WORK/engine"
