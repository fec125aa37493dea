/* sparq inside an engine that links ggml. The CMake target is sparq::ggml. */
#ifndef SPARQ_GGML_H
#define SPARQ_GGML_H

#include <sparq.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Joins ggml's CPU backend, so that models loaded from now on run on sparq. A second call is harmless. No other thread
 * may be loading a model or computing a graph.
 *
 * After any result but `SPARQ_OK`, ggml runs as it did before, and `sparq_last_error` tells why.
 */
enum sparq_status sparq_ggml_register(void);

#ifdef __cplusplus
}
#endif

#endif /* SPARQ_GGML_H */
