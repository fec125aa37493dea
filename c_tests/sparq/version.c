/* The calls that describe the library. */
#include "support.h"

#include <sparq.h>

int main(void) {
  unsigned major, minor, patch;
  CHECK(sscanf(sparq_version(), "%u.%u.%u", &major, &minor, &patch) == 3);
  CHECK_MSG(sparq_last_error()[0] == '\0', "an error before any call: %s", sparq_last_error());
  return 0;
}
