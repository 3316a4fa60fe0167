#include "core.h"

long toyext_increment(long value) { return value + 1; }
