// A tiny framework, laid out and named like torch. TOY_MINOR is its minor version.
#pragma once
#include <string>

namespace c10 {
// Its mangled name depends on the CXX11 flag.
std::string greet(const std::string& name);
int minor_version();
}  // namespace c10

namespace at {
#if TOY_MINOR >= 7
long scale(long value, bool twice = true);  // The signature changes in 2.7.
#else
long scale(long value);
#endif
#if TOY_MINOR >= 13
int novelty();
#endif
}  // namespace at

#if TOY_MINOR >= 10
extern "C" long aoti_torch_scale(long value);  // The stable ABI.
#endif
