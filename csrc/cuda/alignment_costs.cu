// From tiles of dot products to costs and packed coefficients. See alignment_tiles.cuh.
#include "alignment_tiles.cuh"

namespace clstance::cuda {
namespace {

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
  return rows.first != kIgnored && columns.first != kIgnored &&
         !(one_class && rows.first < kClasses);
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
constexpr int kOwnSquaresAt = 2 * kTilePanelBytes, kSquaresAt = kOwnSquaresAt + 4 * kTile;
constexpr int kOwnLabelsAt = kSquaresAt + 4 * kTile, kLabelsAt = kOwnLabelsAt + 8 * kTile;
constexpr int kCostStageBytes = kLabelsAt + 8 * kTile;

struct LaneTally {
  float equal, separation;
  int nonzero, negative;
};

template <bool kMayMatch>
__device__ __forceinline__ void score_pairs(const Alignment& job, const float (&dots)[64],
                                            uint32_t stage, uint32_t (&words)[4],
                                            LaneTally& tally) {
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
        copy_panel<kTile>(stage + kTilePanelBytes,
                          static_cast<const T*>(target.rows) + left * job.stride + column,
                          job.stride);
        advance(copying);
        if (copying.panel > 0) return;
        copy_bytes(stage + kOwnSquaresAt, static_cast<const float*>(source.squares) + top,
                   4 * kTile);
        copy_bytes(stage + kSquaresAt, static_cast<const float*>(target.squares) + left, 4 * kTile);
        copy_bytes(stage + kOwnLabelsAt, source.sorted_labels + top, 8 * kTile);
        copy_bytes(stage + kLabelsAt, target.sorted_labels + left, 8 * kTile);
      },
      [&](int, uint32_t stage, const auto& refill) {
        begin_products(dots);
        dot_rows<T>(dots, stage, stage + kTilePanelBytes, working.panel > 0);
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

}  // namespace

void alignment_cost_tiles(const Alignment& job, const PairBlock& block,
                          const TileBuffers& buffers) {
  const int64_t count = block.size(kSource) / kTile * (block.size(kTarget) / kTile);
  const int64_t resident = 2 * device_attribute(cudaDevAttrMultiProcessorCount);
  const int64_t workers =
      std::max(std::min({resident, count, job.tallies.count}), ceil_div(count, kMostTasks));
  const auto kernel =
      job.scalar == Scalar::Float16 ? cost_kernel<__half> : cost_kernel<__nv_bfloat16>;
  start("pair costs", kernel, workers, kTileThreads, shared_bytes_for(0, kCostStageBytes),
        job.stream, job, block, buffers);
}

}  // namespace clstance::cuda
