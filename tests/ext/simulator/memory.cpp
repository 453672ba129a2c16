// GCC's -fsanitize=thread makes the kernels report their loads and stores to the hooks at the end.
#include "memory.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "threads.h"

// The linker's marks. A __shared__ variable is a static one, so it lies between the last two.
extern "C" [[gnu::visibility("hidden")]] char __ehdr_start[], __bss_start[], _end[];

namespace simulator {
namespace {

// Fills new memory, since torch's own writes are not seen. It is NaN in every type.
constexpr uint32_t kUnwritten = 0xfff5fff5;
constexpr size_t kAlignment = 256, kGap = 4096;

// Of one byte. With two reads that nothing orders, any thread's write races with one of them.
struct History {
  Moment write, reads[2];
};

struct Region {
  char* start;
  size_t bytes;
  History* histories;

  bool holds(const char* at, size_t count) const {
    return at >= start && at + count <= start + bytes;
  }

  History* history_of(const char* at) {
    if (!histories) histories = static_cast<History*>(std::calloc(bytes, sizeof(History)));
    return histories + (at - start);
  }
};

// Holds every tensor, and is never destroyed, as some are freed while the process exits.
class Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    const size_t padded = (bytes / kAlignment + 1) * kAlignment;
    char* start = static_cast<char*>(std::aligned_alloc(kAlignment, padded + kGap));
    std::fill_n(reinterpret_cast<uint32_t*>(start), padded / 4, kUnwritten);
    const std::lock_guard lock(turn_);
    regions_[start] = {start, bytes, nullptr};
    return {start, start, &release, at::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, size_t count) const override {
    default_copy_data(to, from, count);
  }

  Region* find(const char* at, size_t bytes) {
    const auto found = regions_.lower_bound(at);
    return found != regions_.end() && found->second.holds(at, bytes) ? &found->second : nullptr;
  }

 private:
  static void release(void* start);

  std::mutex turn_;
  std::map<const char*, Region, std::greater<>> regions_;
};

Allocator* const allocator = new Allocator;
const bool installed = (c10::SetCPUAllocator(allocator, 1), true);

void Allocator::release(void* start) {
  const std::lock_guard lock(allocator->turn_);
  std::free(allocator->regions_.extract(static_cast<char*>(start)).mapped().histories);
  std::free(start);
}

bool looks_unwritten(const char* at, size_t bytes) {
  const char* pattern = reinterpret_cast<const char*>(&kUnwritten) + uintptr_t(at) % 2;
  return std::memcmp(at, pattern, std::min<size_t>(bytes, 4 - uintptr_t(at) % 2)) == 0;
}

}  // namespace

[[gnu::flatten]] void check(Access access, const void* address, size_t bytes, const void* code) {
  const char* at = static_cast<const char*>(address);
  if (!in_kernel() || is_private(at) || (at >= __ehdr_start && at < __bss_start)) return;
  static Region statics{__bss_start, size_t(_end - __bss_start), nullptr};
  const bool shared = statics.holds(at, bytes);
  Region* region = shared ? &statics : allocator->find(at, bytes);
  if (!region) fail("access out of bounds", code);

  const bool reads = access == Access::Read || access == Access::Atomic;
  const auto races = [&](Moment other) {
    return (!shared || in_this_block(other)) && !is_before(other);
  };
  const Moment moment = now();
  History* histories = region->history_of(at);
  History checked;
  for (size_t i = 0; i < bytes; ++i) {
    History& history = histories[i];
    if (i % 4 != 0 && std::memcmp(&history, &checked, sizeof checked) == 0) {
      history = histories[i - 1];
      continue;
    }
    checked = history;
    if (races(history.write)) fail("race with another thread's write", code);
    if (access != Access::Read && (races(history.reads[0]) || races(history.reads[1]))) {
      fail("race with another thread's read", code);
    }
    if (reads &&
        (shared ? !in_this_block(history.write)
                : !history.write.time && i % 4 == 0 && looks_unwritten(at + i, bytes - i))) {
      fail("read of memory that nothing wrote", code);
    }
    if (access == Access::Read) history.reads[races(history.reads[0])] = moment;
    if (access == Access::Write) history.write = moment;
    if (access == Access::Reserve) history.write = {};
  }
}

}  // namespace simulator

#define HOOK(name, access, bytes, ...)                                                        \
  extern "C" void __tsan_##name(const void* address __VA_OPT__(, ) __VA_ARGS__) {             \
    simulator::check(simulator::Access::access, address, bytes, __builtin_return_address(0)); \
  }
#define HOOKS(bytes) HOOK(read##bytes, Read, bytes) HOOK(write##bytes, Write, bytes)

HOOKS(1);
HOOKS(2);
HOOKS(4);
HOOKS(8);
HOOKS(16);
HOOK(read_range, Read, bytes, size_t bytes);
HOOK(write_range, Write, bytes, size_t bytes);

extern "C" void __tsan_init() {}

extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) {
  simulator::fail("misaligned access", __builtin_return_address(0));
}
