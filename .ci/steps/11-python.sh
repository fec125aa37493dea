# Formatting, lints and types of all Python. NumPy is installed for its types; other packages count as untyped.
apt_install git python3-venv
python3 -m venv "$WORK/venv"
PATH=$WORK/venv/bin:$PATH
pip install -q --no-compile -c examples/models/requirements.txt numpy ruff==0.17.8 mypy==2.5.0

mapfile -t sources < <(git ls-files '*.py' && git grep -l '^#!.*python' -- ':!*.py')
ruff format --no-cache --diff "${sources[@]}"
ruff check --no-cache "${sources[@]}"
mypy --cache-dir "$WORK/mypy" --strict --ignore-missing-imports --scripts-are-modules "${sources[@]}"
