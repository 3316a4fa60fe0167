#include <c10/toy.h>

std::string c10::greet(const std::string& name) { return "hello " + name; }
int c10::minor_version() { return TOY_MINOR; }

#if !_GLIBCXX_USE_CXX11_ABI
// Real old-ABI builds export such names too, from a statically linked libstdc++.
extern "C" void decoy() __asm__("_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE5decoyEv");
void decoy() {}
#endif
