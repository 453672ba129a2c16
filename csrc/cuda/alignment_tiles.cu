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
  uint8_t first : 4, last : 4;
};

__device__ inline BucketRange buckets_of(const AlignmentSide& side, int64_t top) {
  const int64_t bottom = min(top + kTile, kept_rows(side)) - 1;
  BucketRange range{0, 0};
#pragma unroll
  for (int bucket = 1; bucket <= kIgnored; ++bucket) {
    range.first += side.starts[bucket] <= top;
    range.last += side.starts[bucket] <= bottom;
  }
  return range;
}

__device__ inline bool has_pairs(BucketRange rows, BucketRange columns) {
  const bool one_class = rows.first == columns.last && rows.last == columns.first;
  return rows.first != kIgnored && columns.first != kIgnored && !(one_class && rows.first < kClasses);
}

struct Task {
  uint16_t down, across;
  bool may_match;
};

constexpr int kMostTasks = kTileThreads;

// Deals the tiles that have pairs to the blocks in turn, and returns how many this block gets. The
// shorter side changes fastest, so that it stays in the cache.
__device__ __forceinline__ int deal_tiles(const Alignment& job, const PairBlock& block,
                                          uint8_t* live, Task* tasks) {
  __shared__ BucketRange ranges[2][kMaxTilesPerSide];
  __shared__ int of_warp[kTileThreads / kWarp];
  const int down = block.size(kSource) / kTile, across = block.size(kTarget) / kTile;
  for (int side = 0; side < 2; ++side) {
    for (int tile = threadIdx.x; tile < (side == kSource ? down : across); tile += kTileThreads) {
      ranges[side][tile] = buckets_of(job.sides[side], block.begin[side] + tile * kTile);
    }
  }
  __syncthreads();
  for (int tile = blockIdx.x * kTileThreads + threadIdx.x; live && tile < down * across;
       tile += gridDim.x * kTileThreads) {
    if (!has_pairs(ranges[kSource][tile / across], ranges[kTarget][tile % across])) live[tile] = 0;
  }

  const int shorter = min(down, across), share = ceil_div(down * across, kTileThreads);
  const int first = threadIdx.x * share, end = min(first + share, down * across);
  const auto for_own_share = [&](const auto& use) {
    int slow = first / shorter, fast = first % shorter;
    for (int tile = first; tile < end; ++tile) {
      const uint16_t i = down < across ? fast : slow, j = down < across ? slow : fast;
      const BucketRange rows = ranges[kSource][i], columns = ranges[kTarget][j];
      if (has_pairs(rows, columns)) {
        use(Task{i, j, rows.last >= columns.first && columns.last >= rows.first});
      }
      if (++fast == shorter) fast = 0, ++slow;
    }
  };
  int count = 0;
  for_own_share([&](Task) { ++count; });
  int through = count;
  for (int step = 1; step < kWarp; step *= 2) {
    const int lower = __shfl_up_sync(kAllLanes, through, step);
    if (lane_index() >= step) through += lower;
  }
  if (lane_index() == kWarp - 1) of_warp[warp_index()] = through;
  __syncthreads();
  int before = through - count, total = 0;
  for (int warp = 0; warp < kTileThreads / kWarp; ++warp) {
    before += warp < warp_index() ? of_warp[warp] : 0;
    total += of_warp[warp];
  }
  // There are no fewer blocks than tiles in a share, so at most one of them is this block's.
  const int turn = ceil_div(before - int(blockIdx.x), gridDim.x);
  int skip = turn * gridDim.x + blockIdx.x - before;
  if (skip < count) {
    for_own_share([&](Task task) {
      if (skip-- == 0) tasks[turn] = task;
    });
  }
  __syncthreads();
  return ceil_div(total - int(blockIdx.x), gridDim.x);
}

// A stage has a panel of each side and, with the last panel, these.
constexpr int kOwnSquaresAt = 2 * kPanelBytes, kSquaresAt = kOwnSquaresAt + 4 * kTile;
constexpr int kOwnLabelsAt = kSquaresAt + 4 * kTile, kLabelsAt = kOwnLabelsAt + 8 * kTile;
constexpr int kCostStageBytes = kLabelsAt + 8 * kTile;

struct LaneTally {
  float equal, separation;
  int nonzero, negative;
};

template <bool kMayMatch>
__device__ __forceinline__ void score_pairs(const Alignment& job, const float (&dots)[64],
                                            uint32_t stage, uint32_t (&words)[4], LaneTally& tally) {
  const float margin = job.margin;
  float equal = 0, separation[2] = {}, own[2];
  int64_t label[2] = {};
  bool pulled[2];
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    own[h] = in_shared<float>(stage + kOwnSquaresAt + 4 * tile_row(h));
    if (kMayMatch) label[h] = in_shared<int64_t>(stage + kOwnLabelsAt + 8 * tile_row(h));
    pulled[h] = bucket_of(label[h], job.ignore_index) == kOtherLabels;
  }
#pragma unroll
  for (int j = 0; j < 16; ++j) {
    const auto square = in_shared<Pack<float, 2>>(stage + kSquaresAt + 4 * tile_column(j));
    Pack<int64_t, 2> other{};
    if (kMayMatch) other = in_shared<Pack<int64_t, 2>>(stage + kLabelsAt + 8 * tile_column(j));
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
  tally.equal += equal;
  tally.separation += separation[0] + separation[1];
#pragma unroll
  for (uint32_t word : words) {
    tally.nonzero += __popc(word & 0x55555555);
    tally.negative += __popc(word & 0xaaaaaaaa);
  }
}

// A block takes many tiles in one pipeline, so that the next one loads while this one is scored.
template <typename T>
__global__ void __launch_bounds__(kTileThreads, 2)
    cost_kernel(const __grid_constant__ Alignment job, const __grid_constant__ PairBlock block,
                TileBuffers buffers) {
  __shared__ Task tasks[kMostTasks];
  const AlignmentSide &source = job.sides[kSource], &target = job.sides[kTarget];
  const int count = deal_tiles(job, block, buffers.live, tasks);
  const int panels = ceil_div(max(job.width, 1), kPanelColumns);
  struct {
    int task = 0, panel = 0;
  } copying, working;
  const auto advance = [&](auto& place) {
    if (++place.panel == panels) place.panel = 0, ++place.task;
  };
  float dots[64] = {};
  LaneTally own{};
  pipeline(
      count * panels, aligned_shared(), kCostStageBytes,
      [&](int, uint32_t stage) {
        const int64_t top = block.begin[kSource] + tasks[copying.task].down * kTile;
        const int64_t left = block.begin[kTarget] + tasks[copying.task].across * kTile;
        const int column = copying.panel * kPanelColumns;
        copy_panel<kTile>(stage, static_cast<const T*>(source.rows) + top * job.stride + column,
                          job.stride);
        copy_panel<kTile>(stage + kPanelBytes,
                          static_cast<const T*>(target.rows) + left * job.stride + column, job.stride);
        advance(copying);
        if (copying.panel > 0) return;
        copy_bytes(stage + kOwnSquaresAt, static_cast<const float*>(source.squares) + top, 4 * kTile);
        copy_bytes(stage + kSquaresAt, static_cast<const float*>(target.squares) + left, 4 * kTile);
        copy_bytes(stage + kOwnLabelsAt, source.sorted_labels + top, 8 * kTile);
        copy_bytes(stage + kLabelsAt, target.sorted_labels + left, 8 * kTile);
      },
      [&](int, uint32_t stage, const auto& refill) {
        begin_products(dots);
        dot_rows<T>(dots, stage, stage + kPanelBytes, working.panel > 0);
        commit_products();
        refill();
        await_products(dots);
        advance(working);
        if (working.panel > 0) return;
        const Task task = tasks[working.task - 1];
        uint32_t words[4] = {};
        task.may_match ? score_pairs<true>(job, dots, stage, words, own)
                       : score_pairs<false>(job, dots, stage, words, own);
        if (!buffers.coefficients) return;
        const int tile = task.down * int(block.size(kTarget) / kTile) + task.across;
        uint32_t* to = buffers.coefficients + tile * (kCoefficientBytes / 4);
#pragma unroll
        for (int word = 0; word < 4; ++word) to[word_index(warp_index(), word)] = words[word];
        const bool any = __syncthreads_or(words[0] | words[1] | words[2] | words[3]);
        if (threadIdx.x == 0) buffers.live[tile] = any;
      });
  const Tally total = sum_over_threads(Tally{
      {own.equal, own.separation, double(own.negative), double(own.nonzero - own.negative), 0}});
  if (threadIdx.x == 0) job.tallies.data[blockIdx.x] += total;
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
  const int64_t count = tiles[kSource] * tiles[kTarget];
  const int64_t resident = 2 * device_attribute(cudaDevAttrMultiProcessorCount);
  const int64_t workers =
      std::max(std::min({resident, count, job.tallies.count}), ceil_div(count, kMostTasks));
  start("pair costs", cost_kernel<T>, workers, kTileThreads, shared_bytes_for(0, kCostStageBytes),
        job.stream, job, block, buffers);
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
