// Checks each access that a kernel makes, as compute-sanitizer's three tools do.
#pragma once

#include <cstddef>

namespace simulator {

// Reserve is the start of an asynchronous write: it can race, but it initialises nothing.
enum class Access { Read, Write, Atomic, Reserve };

void check(Access access, const void* address, size_t bytes, const void* code);

}  // namespace simulator
