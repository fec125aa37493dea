"""llama.cpp's own cases for the operators that are taken, through the plug-in's buffer type."""

import os
import re

import pytest
from programs import BUILDS, PLUGINS, run

BLOCKS = "^type_a=(q4_0|q4_1|q5_0|q5_1|q8_0|q[2-6]_K|iq4_nl|iq4_xs|mxfp4),type_b=f32"
# The program's reference is slow, so only the cases that match the second pattern run, unless SPARQ_GGML_ALL_CASES is set.
CASES = {
    "products": ("MUL_MAT", BLOCKS, r",m=\d\d?,n=\d\d?,k=\d{1,3},", "sparq_linear_run"),
    "experts": ("MUL_MAT_ID", BLOCKS, r",n_mats=4,n_used=2,.*,n=(1|5|17|32),k=256\b", "sparq_linear_run"),
    "attention": ("FLASH_ATTN_EXT", "^hsk=", r"(40|64|576),.*,kv=113,nb=(1|3),.*max_bias=0", "sparq_attention"),
    "attention on listed rows": ("FLASH_ATTN_EXT", "^hs=", r"\d+,nh=4,.*,nb=\d,", "sparq_attention"),
}


@pytest.mark.parametrize("operator, cases, small, call", CASES.values(), ids=CASES.keys())
def test_operator(operator, cases, small, call):
    cases += "" if "SPARQ_GGML_ALL_CASES" in os.environ else small
    result = run(
        "test-backend-ops",
        *("-b", "CPU", "-o", operator, "-p", cases),
        GGML_BACKEND_PATH=BUILDS / "llama" / "bin" / "libbackend_ops_shim.so",
        PLUGIN=PLUGINS["llama"],
        SPARQ_VERBOSE=1,
        TEST_ARG_HARDWARE_CONCURRENCY=4,
    )
    passed, total = map(int, re.search(rb"(\d+)/(\d+) tests passed", result.stdout).groups())
    print(f"{passed} of {total} cases, with {result.log.count(call)} calls of {call}")
    assert passed == total > 10
    assert result.log.count(call) > total / 3
    assert "sparq leaves" not in result.log
