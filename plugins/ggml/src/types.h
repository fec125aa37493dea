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
    {GGML_TYPE_Q4_0, SPARQ_Q4_0, "q4_0"},       {GGML_TYPE_Q4_1, SPARQ_Q4_1, "q4_1"},
    {GGML_TYPE_Q5_0, SPARQ_Q5_0, "q5_0"},       {GGML_TYPE_Q5_1, SPARQ_Q5_1, "q5_1"},
    {GGML_TYPE_Q8_0, SPARQ_Q8_0, "q8_0"},       {GGML_TYPE_Q2_K, SPARQ_Q2_K, "q2_K"},
    {GGML_TYPE_Q3_K, SPARQ_Q3_K, "q3_K"},       {GGML_TYPE_Q4_K, SPARQ_Q4_K, "q4_K"},
    {GGML_TYPE_Q5_K, SPARQ_Q5_K, "q5_K"},       {GGML_TYPE_Q6_K, SPARQ_Q6_K, "q6_K"},
    {GGML_TYPE_IQ4_NL, SPARQ_IQ4_NL, "iq4_nl"}, {GGML_TYPE_IQ4_XS, SPARQ_IQ4_XS, "iq4_xs"},
    {GGML_TYPE_MXFP4, SPARQ_MXFP4, "mxfp4"},
};

// Null for any other type.
inline const BlockType* find_block_type(ggml_type type) {
  for (const BlockType& known : kBlockTypes) {
    if (known.ggml == type) return &known;
  }
  return nullptr;
}

}  // namespace sparq_ggml
