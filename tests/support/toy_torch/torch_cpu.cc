#include <c10/toy.h>

#if TOY_MINOR >= 7
long at::scale(long value, bool twice) { return twice && c10::minor_version() ? 2 * value : value; }
#else
long at::scale(long value) { return c10::minor_version() ? 2 * value : value; }
#endif
#if TOY_MINOR >= 13
int at::novelty() { return 1; }
#endif
#if TOY_MINOR >= 10
long aoti_torch_scale(long value) { return at::scale(value); }
#endif
