"""Unpacks ONNX Runtime's headers under FOLDER/include, for a build of the wheel: fetch_headers.py FOLDER

No package on PyPI holds them, so they come from conda-forge. The headers of one platform suit every other.
"""

import asyncio
import sys
from pathlib import Path

import rattler

# The oldest runtime that the plug-in supports.
PACKAGE = "onnxruntime-cpp ==1.24.2 *cpu"


async def fetch(folder: Path) -> None:
    cache = folder / "cache"
    [records] = await rattler.Gateway(cache).query(["conda-forge"], ["linux-64"], [PACKAGE], recursive=False)
    if not records:
        raise LookupError(f"conda-forge has no {PACKAGE}")
    await rattler.install(records[:1], folder, cache_dir=cache, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
