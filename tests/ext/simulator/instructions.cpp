// In an 8 × 8 matrix of 16-bit elements, lane 4r + c holds row r, columns 2c and 2c + 1.
#include "instructions.h"

#include <vector>

using simulator::Access, simulator::check, simulator::exchange, simulator::lane, simulator::Offer;

uint64_t simulator::shuffle(uint64_t own, int source) { return exchange({own})[source][0]; }

unsigned simulator::ballot(bool vote) {
  const Offer* all = exchange({vote});
  unsigned votes = 0;
  for (int i = 0; i < 32; ++i) votes |= all[i][0] << i;
  return votes;
}

namespace clstance::cuda {
namespace {

struct Copy {
  char* to;
  const void* from;
  size_t age;  // how many groups were committed since, its own included
};

struct Copies {
  simulator::Moment last;
  std::vector<Copy> pending;
};

std::vector<Copy>& own_copies() {
  static Copies of_thread[1024];
  Copies& own = of_thread[simulator::now().thread];
  if (!in_this_block(own.last)) own.pending.clear();
  own.last = simulator::now();
  return own.pending;
}

char* shared_row(uint32_t address, const void* code) {
  if (address % 16 != 0) simulator::fail("misaligned access", code);
  return simulator::dynamic_shared(address, 16, code);
}

// This lane's pair of the matrix whose element (row, column) is given.
uint32_t own_pair(const auto& element) {
  const int row = lane() / 4, column = 2 * (lane() % 4);
  return uint16_t(element(row, column)) | uint32_t(uint16_t(element(row, column + 1))) << 16;
}

const std::vector<float> kHalves = [] {
  std::vector<float> values(1 << 16);
  for (int bits = 0; bits < 1 << 16; ++bits) values[bits] = std::bit_cast<_Float16>(uint16_t(bits));
  return values;
}();

}  // namespace

void copy_16_bytes(uint32_t to, const void* from) {
  const void* code = __builtin_return_address(0);
  if (uintptr_t(from) % 16 != 0) simulator::fail("misaligned access", code);
  check(Access::Read, from, 16, code);
  check(Access::Reserve, shared_row(to, code), 16, code);
  own_copies().push_back({shared_row(to, code), from, 0});
}

void commit_copies() {
  for (Copy& copy : own_copies()) ++copy.age;
}

void await_all_but(size_t groups) {
  const void* code = __builtin_return_address(0);
  std::erase_if(own_copies(), [&](const Copy& copy) {
    if (copy.age <= groups) return false;
    check(Access::Write, copy.to, 16, code);
    std::memcpy(copy.to, copy.from, 16);
    return true;
  });
}

uint32_t transpose_8x8(uint32_t pair) {
  const Offer* all = exchange({pair});
  return own_pair(
      [&](int row, int column) { return all[4 * column + row / 2][0] >> row % 2 * 16; });
}

void load_four(uint32_t* to, uint32_t address, bool transposed) {
  const char* own = shared_row(address, __builtin_return_address(0));
  check(Access::Read, own, 16, __builtin_return_address(0));
  Offer offer;
  std::memcpy(&offer, own, 16);
  const Offer* rows = exchange(offer);
  for (int matrix = 0; matrix < 4; ++matrix) {
    to[matrix] = own_pair([&](int row, int column) {
      if (transposed) std::swap(row, column);
      return rows[8 * matrix + row][column / 4] >> column % 4 * 16;
    });
  }
}

// a's four matrices go down and then across, and b's two are stored transposed.
void multiply_16x8x16(float* d, const uint32_t* a, uint32_t b0, uint32_t b1, bool is_half) {
  const Offer* all = exchange(std::bit_cast<Offer>(std::array{a[0], a[1], a[2], a[3], b0, b1}));
  const auto element = [&](int matrix, int row, int column) {
    const uint16_t bits =
        all[4 * row + column / 2][matrix / 2] >> (matrix % 2 * 32 + column % 2 * 16);
    return is_half ? kHalves[bits] : __bfloat162float({bits});
  };
  double sums[4] = {};
#pragma GCC unroll 16
  for (int k = 0; k < 16; ++k) {
#pragma GCC unroll 4
    for (int i = 0, own = lane(); i < 4; ++i) {
      sums[i] += element(i / 2 + k / 8 * 2, own / 4, k % 8) *
                 element(4 + k / 8, 2 * (own % 4) + i % 2, k % 8);
    }
  }
  for (int i = 0; i < 4; ++i) d[i] += sums[i];
}

}  // namespace clstance::cuda
