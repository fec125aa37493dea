#ifndef SPARQ_H
#define SPARQ_H

/* Generated from src/ffi by cbindgen. To refresh: SPARQ_REFRESH_HEADERS=1 cargo test --test headers */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#endif  /* SPARQ_H */
