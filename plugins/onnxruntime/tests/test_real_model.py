"""A published, dynamically quantized sentence encoder."""

import numpy as np
from huggingface_hub import hf_hub_download

# "The quick brown fox jumps over the lazy dog." and "This is an example sentence, and it is short."
TOKENS = [
    [101, 1996, 4248, 2829, 4419, 14523, 2058, 1996, 13971, 3899, 1012, 102, 0],
    [101, 2023, 2003, 2019, 2742, 6251, 1010, 1998, 2009, 2003, 2460, 1012, 102],
]


def test_quantized_minilm(providers):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    ids = np.array(TOKENS, np.int64)
    mask = (ids != 0).astype(np.int64)
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

    def embeddings(states):
        sums = (states * mask[..., None]).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    [[actual]], report = providers.run(path, [feed])
    [expected] = providers.stock(path).run(None, feed)
    assert (embeddings(actual) * embeddings(expected)).sum(axis=1).min() >= 0.99
    report.expect(taken=42)
    assert sum(layer["format"] == "attention" for layer in report) == 6
