/* The convolution vectors, one-shot and prepared, under every strategy, with and without threads. */
#include "conv_case.h"

#define CHECK_OK(call) CHECK_MSG((call) == SPARQ_OK, "line %d of the vectors: %s", row.line, sparq_last_error())

int main(void) {
  sparq_context* contexts[2] = {NULL, NULL};
  CHECK(sparq_context_create(3, &contexts[1]) == SPARQ_OK);
  tsv row;
  for (tsv_open(&row, "executorch-conv.tsv"); tsv_next(&row);) {
    conv_case c;
    if (!conv_case_draw(&c, &row)) continue;
    int64_t out_height, out_width;
    CHECK_OK(sparq_conv_output_size(&c.shape, c.height, c.width, &out_height, &out_width));
    CHECK(out_height == c.out_height && out_width == c.out_width);

    for (int strategy = SPARQ_STRATEGY_AUTO; strategy <= SPARQ_STRATEGY_SPARSE; strategy++) {
      c.layer.strategy = (sparq_strategy)strategy;
      sparq_conv* conv;
      CHECK_OK(sparq_conv_create(&c.layer, &c.shape, &conv));
      for (int i = 0; i < 2; i++) {
        CHECK_OK(sparq_conv_once(&c.layer, &c.shape, contexts[i], c.batch, c.height, c.width, c.input, c.output));
        conv_case_check(&c, &row);
        CHECK_OK(sparq_conv_run(conv, contexts[i], c.batch, c.height, c.width, c.input, c.output));
        conv_case_check(&c, &row);
      }
      sparq_conv_destroy(conv);
    }
    conv_case_free(&c);
  }
  sparq_context_destroy(contexts[1]);
  return 0;
}
