#ifndef SPARQ_H
#define SPARQ_H

/* Generated from src/ffi by cbindgen. To refresh: SPARQ_REFRESH_HEADERS=1 cargo test --test headers */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The library's version, such as "1.2.3".
 */
const char *sparq_version(void);

/**
 * The ISA level in use, spelled as for the environment variable `SPARQ_ISA`.
 */
const char *sparq_isa(void);

/**
 * The message of this thread's last error, or "" if it has had none. The next error replaces the text.
 */
const char *sparq_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SPARQ_H */
