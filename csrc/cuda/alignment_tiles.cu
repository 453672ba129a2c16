// The alignment loss's pairs in half precision, with two bits for each pair and no distance stored.
//
// The first kernel takes a tile's dot products and, still in registers, turns them into costs and
// coefficients. A coefficient's two bits are the top two of a float16 or a bfloat16, in both of
// which they spell 0, +2 and −2, so the second kernel unpacks its operand with a shift and a mask.
// Tiles within one class are never computed, and tiles with no coefficient are never multiplied.
#include "../alignment_rows.h"
#include "tiles.cuh"

namespace clstance::cuda {
namespace {

constexpr int kPanelBytes = kTile * kPanelRowBytes;
constexpr uint32_t kTopBits = 0xc000c000;

// A tile's coefficients are words [warp][4][lane]. Word c of a lane has its columns 32c to 32c + 31:
// elements (j, h, e) with j = 4c + i lie 2 (2i + h) bits below the top of half-word e.
__device__ inline int word_index(int warp, int word) {
  return (warp * 4 + word) * kWarp + lane_index();
}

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
constexpr int kBand = 8, kCostStageBytes = 2 * kPanelBytes, kCostFixedBytes = 2048;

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
        copy_panel<kTile>(stage + kPanelBytes, other + step * kPanelColumns, job.stride);
      },
      [&](int, uint32_t stage, const auto& refill) {
        begin_products(dots);
        dot_rows<T>(dots, stage, stage + kPanelBytes, true);
        commit_products();
        refill();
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
  for (int index = 0; index < kPairs; ++index) atomicAdd(&job.tallies.data[tile][index], total[index]);
  if (buffers.live) buffers.live[tile] = total[kActiveHinges] + total[kEqualPairs] > 0;
}

// This warp's 16 rows of the tile's coefficients, or of their transpose.
__device__ __forceinline__ void unpack(uint32_t words, bool transposed, uint32_t (&to)[8][4]) {
  const int warp = warp_index();
  if (transposed) {
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      // The two-bit fields of a half-word move together, so one instruction transposes them all.
      const uint32_t word = transpose_8x8(in_shared<uint32_t>(words + 4 * word_index(k, warp / 2)))
                            << (8 * (warp % 2));
#pragma unroll
      for (int i = 0; i < 4; ++i) to[k][i] = (word << (2 * (i / 2 + 2 * (i % 2)))) & kTopBits;
    }
  } else {
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      const uint32_t word = in_shared<uint32_t>(words + 4 * word_index(warp, k / 2));
#pragma unroll
      for (int i = 0; i < 4; ++i) to[k][i] = (word << (2 * (4 * (k % 2) + i))) & kTopBits;
    }
  }
}

__device__ __forceinline__ void add_weights(const uint32_t (&coefficients)[8][4],
                                            float (&weights)[2]) {
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    __half2 sum = __float2half2_rn(0);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      sum = __hadd2(sum, reinterpret_cast<const __half2&>(coefficients[i / 2][2 * (i % 2) + h]));
    }
    weights[h] += __low2float(sum) + __high2float(sum);
  }
}

constexpr int kProductStageBytes = 2 * kPanelBytes + kCoefficientBytes;

// A block takes 128 columns of one slab of one tile of rows. `leading` is the side that goes first,
// in `leading_blocks` blocks.
template <typename T>
__global__ void __launch_bounds__(kTileThreads, 2)
    product_kernel(const __grid_constant__ Alignment job, const __grid_constant__ PairBlock block,
                   TileBuffers buffers, int leading, int leading_blocks) {
  __shared__ uint16_t live[kMaxTilesPerSide];
  __shared__ int live_count;
  const bool leads = blockIdx.x < leading_blocks;
  const int index = leads ? leading : 1 - leading, task = blockIdx.x - (leads ? 0 : leading_blocks);
  const AlignmentSide &side = job.sides[index], &other = job.sides[1 - index];
  const int strips = job.stride / kTile, strip = task % strips;
  const int slab = task / strips % side.slabs, own_tile = task / strips / side.slabs;
  const int across = block.size(kTarget) / kTile, other_tiles = block.size(1 - index) / kTile;
  const int first_tile = index == kSource ? own_tile * across : own_tile;
  const int tile_step = index == kSource ? 1 : across;

  if (warp_index() == 0) {
    int count = 0;
    for (int first = slab; first < other_tiles; first += kWarp * side.slabs) {
      const int k = first + lane_index() * side.slabs;
      const bool needed = k < other_tiles && buffers.live[first_tile + k * tile_step];
      const unsigned found = __ballot_sync(kAllLanes, needed);
      if (needed) live[count + __popc(found & ((1u << lane_index()) - 1))] = k;
      count += __popc(found);
    }
    if (lane_index() == 0) live_count = count;
  }
  __syncthreads();
  const bool add = block.begin[1 - index] > 0;
  if (add && live_count == 0) return;

  const T* rows =
      static_cast<const T*>(other.rows) + block.begin[1 - index] * job.stride + strip * kTile;
  const uint32_t* words = buffers.coefficients + int64_t{first_tile} * (kCoefficientBytes / 4);
  float sums[64] = {}, weights[2] = {};
  pipeline(
      live_count, aligned_shared(), kProductStageBytes,
      [&](int step, uint32_t stage) {
        const int k = live[step];
        const T* from = rows + int64_t{k} * kTile * job.stride;
        copy_panel<kTile>(stage, from, job.stride);
        copy_panel<kTile>(stage + kPanelBytes, from + kPanelColumns, job.stride);
        copy_bytes(stage + 2 * kPanelBytes, words + k * tile_step * (kCoefficientBytes / 4),
                   kCoefficientBytes);
      },
      [&](int, uint32_t stage, const auto& refill) {
        uint32_t coefficients[8][4];
        unpack(stage + 2 * kPanelBytes, index == kTarget, coefficients);
        if (strip == 0) add_weights(coefficients, weights);
        begin_products(sums, coefficients);
        combine_rows<T>(sums, coefficients, stage);
        commit_products();
        refill();
        await_products(sums, coefficients);
      });

  const int64_t top = slab * side.padded + block.begin[index] + own_tile * kTile;
  store_tile(sums, static_cast<float*>(side.products) + top * job.stride + strip * kTile,
             job.stride, add);
  if (strip > 0) return;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const float weight = sum_along_row(weights[h]);
    float* to = static_cast<float*>(side.weights) + top + tile_row(h);
    if (lane_index() % 4 == 0) *to = add ? *to + weight : weight;
  }
}

template <typename T>
void run_tiles(const Alignment& job, const PairBlock& block, const TileBuffers& buffers) {
  const int64_t tiles[] = {block.size(kSource) / kTile, block.size(kTarget) / kTile};
  const dim3 grid(std::min<int64_t>(kBand, tiles[kSource]), tiles[kTarget],
                  ceil_div(tiles[kSource], kBand));
  start("pair costs", cost_kernel<T>, grid, kTileThreads,
        shared_bytes_for(kCostFixedBytes, kCostStageBytes), job.stream, job, block, buffers);
  if (!buffers.coefficients) return;

  int blocks[2];
  for (int side : {kSource, kTarget}) {
    blocks[side] = tiles[side] * job.sides[side].slabs * (job.stride / kTile);
  }
  // The side with fewer blocks has longer ones, which should not be the last to start.
  const int leading = blocks[kSource] <= blocks[kTarget] ? kSource : kTarget;
  start("pair products", product_kernel<T>, blocks[kSource] + blocks[kTarget], kTileThreads,
        shared_bytes_for(0, kProductStageBytes), job.stream, job, block, buffers, leading,
        blocks[leading]);
}

}  // namespace

void alignment_tiles(const Alignment& job, const PairBlock& block, const TileBuffers& buffers) {
  job.scalar == Scalar::Float16 ? run_tiles<__half>(job, block, buffers)
                                : run_tiles<__nv_bfloat16>(job, block, buffers);
}

}  // namespace clstance::cuda
