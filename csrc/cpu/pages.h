#pragma once

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "../scalar.h"

namespace clstance {

// For large memory that is about to be written in full. Faulting it in by 4 KiB pages takes several
// times as long as the writing, so ask for huge pages, as NumPy does for its arrays.
inline void ask_for_huge_pages([[maybe_unused]] void* fresh, [[maybe_unused]] int64_t bytes) {
#ifdef __linux__
  constexpr int64_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const auto begin = reinterpret_cast<int64_t>(fresh);
  const int64_t first = round_up(begin, kHugePage), rest = begin + bytes - first;
  madvise(reinterpret_cast<void*>(first), rest / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

}  // namespace clstance
