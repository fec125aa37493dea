"""The tests run programs that .ci/steps/61-ggml.sh has built, in the folder that SPARQ_GGML_BUILDS names."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "compare"))
