#ifndef LIBXSMM_SPMDM_H
#define LIBXSMM_SPMDM_H

/* Generated from src/ffi by cbindgen. To refresh: SPARQ_REFRESH_HEADERS=1 cargo test --test headers */

#include <stdint.h>

#ifndef LIBXSMM_TYPEDEFS_H
/** The upper 16 bits of a float. */
typedef unsigned short libxsmm_bfloat16;
#endif

#endif  /* LIBXSMM_SPMDM_H */
