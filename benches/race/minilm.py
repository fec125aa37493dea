"""Saves all-MiniLM-L6-v2's feed-forward weights as raw f32 in $RACE_DIR/minilm."""

import os
import re
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FEED_FORWARD = re.compile(r"encoder\.layer\.(\d+\.(?:intermediate|output))\.dense\.weight")


def main() -> None:
    directory = Path(os.environ["RACE_DIR"], "minilm")
    directory.mkdir(exist_ok=True)
    for name, weights in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        if match := FEED_FORWARD.fullmatch(name):
            weights.astype("float32").tofile(directory / f"{match[1]}.f32")


if __name__ == "__main__":
    main()
