// From tiles of dot products to costs and packed coefficients. See alignment_tiles.cuh.
#include "alignment_tiles.cuh"

namespace clstance::cuda {
namespace {

// The buckets of a tile's first and last rows that are not ignored.
struct BucketRange {
  int first, last;

  __device__ BucketRange(const AlignmentSide& side, int64_t top) {
    const int64_t end = side.starts[min(lane_index(), kOtherLabels) + 1];
    const int64_t bottom = min(top + kTile, kept_rows(side)) - 1;
    first = __popc(__ballot_sync(kAllLanes, lane_index() < kIgnored && end <= top));
    last = __popc(__ballot_sync(kAllLanes, lane_index() < kIgnored && end <= bottom));
  }
};

// Returns this lane's share of the tile's tally.
template <bool kMayMatch>
__device__ __forceinline__ Tally score_pairs(const Alignment& job, const float (&dots)[64],
                                             int64_t top, uint32_t squares, uint32_t labels,
                                             uint32_t (&words)[4]) {
  const AlignmentSide& source = job.sides[kSource];
  const float margin = job.margin;
  float equal = 0, separation[2] = {};
  int64_t label[2] = {};
  if (kMayMatch) {
    for (int h = 0; h < 2; ++h) label[h] = source.sorted_labels[top + tile_row(h)];
  }
  const bool pulled[] = {bucket_of(label[0], job.ignore_index) == kOtherLabels,
                         bucket_of(label[1], job.ignore_index) == kOtherLabels};
  const float own[] = {in_shared<float>(squares + 4 * (kTile + tile_row(0))),
                       in_shared<float>(squares + 4 * (kTile + tile_row(1)))};
#pragma unroll
  for (int j = 0; j < 16; ++j) {
    const auto square = in_shared<Pack<float, 2>>(squares + 4 * tile_column(j));
    Pack<int64_t, 2> other{};
    if (kMayMatch) other = in_shared<Pack<int64_t, 2>>(labels + 8 * tile_column(j));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int h = i / 2, e = i % 2;
      const float distance = own[h] + square.values[e] - 2 * dots[4 * j + i];
      const bool same = kMayMatch && label[h] == other.values[e];
      const auto cost = pair_cost(distance, margin, same, pulled[h]);
      if (kMayMatch) equal += cost.equal;
      separation[h] += cost.separation;
      words[j / 4] |= __float_as_uint(cost.coefficient) >> (16 * (1 - e) + 2 * (2 * (j % 4) + h));
    }
  }
  int nonzero = 0, negative = 0;
#pragma unroll
  for (uint32_t word : words) {
    nonzero += __popc(word & 0x55555555);
    negative += __popc(word & 0xaaaaaaaa);
  }
  nonzero = __reduce_add_sync(kAllLanes, nonzero);
  negative = __reduce_add_sync(kAllLanes, negative);
  return {{kMayMatch ? warp_sum(equal) : 0, warp_sum(separation[0] + separation[1]),
           double(negative), double(nonzero - negative), 0}};
}

// Blocks that run together take kBand rows of tiles, so that they share their rows in the cache.
constexpr int kBand = 8, kCostStageBytes = 2 * kTilePanelBytes, kCostFixedBytes = 2048;

template <typename T>
__global__ void __launch_bounds__(kTileThreads, 2)
    cost_kernel(const __grid_constant__ Alignment job, PairBlock block, TileBuffers buffers) {
  const AlignmentSide &source = job.sides[kSource], &target = job.sides[kTarget];
  const int down = blockIdx.z * gridDim.x + blockIdx.x, tile = down * gridDim.y + blockIdx.y;
  const int64_t top = block.begin[kSource] + down * kTile;
  const int64_t left = block.begin[kTarget] + blockIdx.y * kTile;
  if (top >= block.end[kSource]) return;
  const BucketRange rows(source, top), columns(target, left);
  const bool one_class = rows.first == columns.last && rows.last == columns.first;
  if (rows.first == kIgnored || columns.first == kIgnored || (one_class && rows.first < kClasses)) {
    if (buffers.live && threadIdx.x == 0) buffers.live[tile] = 0;
    return;
  }

  const uint32_t squares = aligned_shared(), labels = squares + 8 * kTile;
  copy_bytes(squares, static_cast<const float*>(target.squares) + left, 4 * kTile);
  copy_bytes(squares + 4 * kTile, static_cast<const float*>(source.squares) + top, 4 * kTile);
  copy_bytes(labels, target.sorted_labels + left, 8 * kTile);
  const T* own = static_cast<const T*>(source.rows) + top * job.stride;
  const T* other = static_cast<const T*>(target.rows) + left * job.stride;
  float dots[64] = {};
  pipeline(
      ceil_div(max(job.width, 1), kPanelColumns), squares + kCostFixedBytes, kCostStageBytes,
      [&](int step, uint32_t stage) {
        copy_panel<kTile>(stage, own + step * kPanelColumns, job.stride);
        copy_panel<kTile>(stage + kTilePanelBytes, other + step * kPanelColumns, job.stride);
      },
      [&](int, uint32_t stage) {
        begin_products(dots);
        dot_rows<T>(dots, stage, stage + kTilePanelBytes, true);
        await_products(dots);
      });

  uint32_t words[4] = {};
  const bool apart = rows.last < columns.first || columns.last < rows.first;
  const Tally share = apart ? score_pairs<false>(job, dots, top, squares, labels, words)
                            : score_pairs<true>(job, dots, top, squares, labels, words);
  if (buffers.coefficients) {
    uint32_t* to = buffers.coefficients + int64_t{tile} * (kCoefficientBytes / 4);
#pragma unroll
    for (int word = 0; word < 4; ++word) to[word_index(warp_index(), word)] = words[word];
  }
  const Tally total = sum_over_warps(share);
  if (threadIdx.x != 0) return;
  // Only this block adds to the slot, so the order is fixed; an atomic does not wait for memory.
  for (int index = 0; index < kPairs; ++index)
    atomicAdd(&job.tallies.data[tile][index], total[index]);
  if (buffers.live) buffers.live[tile] = total[kActiveHinges] + total[kEqualPairs] > 0;
}

}  // namespace

void alignment_cost_tiles(const Alignment& job, const PairBlock& block,
                          const TileBuffers& buffers) {
  const int64_t down = block.size(kSource) / kTile;
  const dim3 grid(std::min<int64_t>(kBand, down), block.size(kTarget) / kTile,
                  ceil_div(down, kBand));
  const auto kernel =
      job.scalar == Scalar::Float16 ? cost_kernel<__half> : cost_kernel<__nv_bfloat16>;
  start("pair costs", kernel, grid, kTileThreads,
        shared_bytes_for(kCostFixedBytes, kCostStageBytes), job.stream, job, block, buffers);
}

}  // namespace clstance::cuda
