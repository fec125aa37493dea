#include <sparq.h>
#include <stdio.h>

int main(void) {
  puts(sparq_version());
  return 0;
}
