#include "recycling.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <list>
#include <mutex>

#include "pages.h"

namespace clstance::cpu {
namespace {

constexpr size_t kLeastBytes = 1 << 17;
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kKeptBytes = 0;  // or it could not see the ends of a block, or its last use
#else
constexpr size_t kKeptBytes = 256 << 20;
#endif

struct Block {
  void* data;
  size_t bytes;
};

class Recycler final : public c10::Allocator {
 public:
  // Never destroyed, as tensors may be freed while the process exits.
  static Recycler& instance() {
    static Recycler* const only = new Recycler;
    return *only;
  }

  c10::DataPtr allocate(size_t bytes) override {
    if (bytes < kLeastBytes) return c10::GetCPUAllocator()->allocate(bytes);
    Block* block = new Block(take(bytes));
    c10::profiledCPUMemoryReporter().New(block->data, block->bytes);
    return {block->data, block, &release, at::kCPU};
  }

  void copy_data(void* to, const void* from, size_t count) const override {
    default_copy_data(to, from, count);
  }

 private:
  // Batches differ in size, so a block may be a quarter larger than needed.
  Block take(size_t bytes) {
    {
      const std::lock_guard lock(turn_);
      const auto fits = [&](Block b) { return bytes <= b.bytes && b.bytes <= bytes + bytes / 4; };
      if (const auto found = std::ranges::find_if(kept_, fits); found != kept_.end()) {
        const Block block = *found;
        kept_.erase(found);
        kept_bytes_ -= block.bytes;
        return block;
      }
    }
    const Block block{c10::alloc_cpu(bytes), bytes};
    ask_for_huge_pages(block.data, bytes);
    return block;
  }

  void keep(Block block) {
    const std::lock_guard lock(turn_);
    // One that is too large to keep goes last, so that it pushes out no other.
    kept_.insert(block.bytes > kKeptBytes ? kept_.end() : kept_.begin(), block);
    for (kept_bytes_ += block.bytes; kept_bytes_ > kKeptBytes; kept_.pop_back()) {
      kept_bytes_ -= kept_.back().bytes;
      c10::free_cpu(kept_.back().data);
    }
  }

  static void release(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    c10::profiledCPUMemoryReporter().Delete(block->data);
    instance().keep(*block);
  }

  std::mutex turn_;
  std::list<Block> kept_;  // the latest first
  size_t kept_bytes_ = 0;
};

}  // namespace

c10::Allocator& recycler() { return Recycler::instance(); }

at::Tensor recycled_tensor(at::IntArrayRef shape, at::ScalarType type) {
  const c10::DispatchKeySet keys(c10::DispatchKey::CPU);
  return at::detail::empty_generic(shape, &recycler(), keys, type, std::nullopt);
}

}  // namespace clstance::cpu
