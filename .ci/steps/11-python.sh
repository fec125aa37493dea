# Formatting, lints and types of all Python. NumPy is installed for its types; other packages count as untyped.
apt_install git python3-venv
python3 -m venv "$WORK/venv"
PATH=$WORK/venv/bin:$PATH
pip install -q --no-compile numpy==2.4.6 ruff==0.17.8 mypy==2.5.0

mapfile -t all < <(git ls-files '*.py' && git grep -l '^#!.*python' -- ':!*.py')
ruff format --no-cache --diff "${all[@]}"
ruff check --no-cache "${all[@]}"
mapfile -t sources < <(printf '%s\n' "${all[@]}" | grep -v '/tests/')
mypy --cache-dir "$WORK/mypy" --strict --ignore-missing-imports --scripts-are-modules "${sources[@]}"
