// The types of weights that sparq takes.
#pragma once

#include <sparq.h>

#include "ggml.h"

namespace sparq_ggml {

struct BlockType {
  ggml_type ggml;
  sparq_dtype sparq;
  const char* name;
};

inline constexpr BlockType kBlockTypes[] = {
    {GGML_TYPE_Q4_0, SPARQ_Q4_0, "q4_0"},
    {GGML_TYPE_Q8_0, SPARQ_Q8_0, "q8_0"},
    {GGML_TYPE_Q4_K, SPARQ_Q4_K, "q4_K"},
};

// Null for any other type.
inline const BlockType* find_block_type(ggml_type type) {
  for (const BlockType& known : kBlockTypes) {
    if (known.ggml == type) return &known;
  }
  return nullptr;
}

}  // namespace sparq_ggml
