#include "core.h"

long aoti_torch_scale(long value);

long toyext_apply(long value) { return toyext_increment(aoti_torch_scale(value)); }
