#include <c10/toy.h>

#include "core.h"

extern "C" long toyext_apply(long value) {
  return c10::greet("x").size() == 7 ? toyext_increment(at::scale(value)) : -1;
}
