// The alignment loss's CUDA kernels, but for those on tensor cores (alignment_tiles.cuh).
#include "alignment_classes.cuh"

namespace clstance::cuda {
namespace {

// A thread takes one column of kHingeRows rows at a time. The coefficients are small integers, so
// their atomic sums are exact in any order.
constexpr int kHingeRows = 8, kHingeThreads = 256;

template <typename W>
__global__ void __launch_bounds__(kHingeThreads, 3)
    hinge_kernel(const __grid_constant__ Alignment job, PairBlock block, W* dots, int64_t pitch) {
  const AlignmentSide &source = job.sides[kSource], &target = job.sides[kTarget];
  const int rows = block.size(kSource), columns = block.size(kTarget);
  const int across = ceil_div(columns, kHingeThreads), down = ceil_div(rows, kHingeRows);
  Tally own;
  for (int piece = blockIdx.x; piece < across * down; piece += gridDim.x) {
    const int top = piece / across * kHingeRows, j = piece % across * kHingeThreads + threadIdx.x;
    const int64_t column = block.begin[kTarget] + min(j, columns - 1);
    const W square = static_cast<const W*>(target.squares)[column];
    const int64_t label = target.sorted_labels[column];
    const bool pulled = bucket_of(label, job.ignore_index) == kOtherLabels;
    W distances[kHingeRows], equal = 0, separation = 0;
    bool same[kHingeRows];
#pragma unroll
    for (int i = 0; i < kHingeRows; ++i) {
      const int64_t row = block.begin[kSource] + min(top + i, rows - 1);
      const bool inside = top + i < rows && j < columns;
      const W dot = inside ? dots[(top + i) * pitch + j] : -kInfinity<W>;
      distances[i] = static_cast<const W*>(source.squares)[row] + square - 2 * dot;
      same[i] = inside & (source.sorted_labels[row] == label);
    }
    int pushes = 0, pulls = 0, row_weight = 0;
#pragma unroll
    for (int i = 0; i < kHingeRows; ++i) {
      const auto cost = pair_cost(distances[i], W(job.margin), same[i], pulled);
      if (top + i < rows && j < columns) dots[(top + i) * pitch + j] = cost.coefficient;
      equal += cost.equal;
      separation += cost.separation;
      const int push = cost.coefficient < 0, pull = cost.coefficient > 0;
      pushes += push;
      pulls += pull;
      const int weight = __reduce_add_sync(kAllLanes, 2 * (pull - push));
      if (lane_index() == i) row_weight = weight;
    }
    if (source.weights && row_weight != 0) {
      atomicAdd(static_cast<W*>(source.weights) + block.begin[kSource] + top + lane_index(),
                W(row_weight));
    }
    if (target.weights && pulls != pushes) {
      atomicAdd(static_cast<W*>(target.weights) + column, W(2 * (pulls - pushes)));
    }
    own += {{equal, separation, double(pushes), double(pulls), 0}};
  }
  const Tally total = sum_over_threads(own);
  if (threadIdx.x == 0) job.tallies.data[blockIdx.x] += total;
}

// The first kernel to tally, so it also clears the slots that it does not use.
template <typename Row>
__global__ void __launch_bounds__(kRowThreads, 4)
    tally_kernel(const __grid_constant__ Row work, int64_t rows) {
  Tally own;
  for (int64_t row = int64_t{blockIdx.x} * kRowsPerBlock + warp_index(); row < rows;
       row += int64_t{gridDim.x} * kRowsPerBlock) {
    own += work(WarpTeam{}, row);
  }
  const Tally total = sum_over_warps(own);
  const Slots<Tally> slots = work.job.tallies;
  for (int64_t slot = blockIdx.x + int64_t{gridDim.x} * threadIdx.x; slot < slots.count;
       slot += int64_t{gridDim.x} * kRowThreads) {
    slots.data[slot] = slot == blockIdx.x ? total : Tally{};
  }
}

template <typename Row>
void begin_tally(const char* name, const Row& work, int64_t rows) {
  const int64_t blocks = std::min(ceil_div(rows, kRowsPerBlock), work.job.tallies.count);
  start(name, tally_kernel<Row>, blocks, kRowThreads, 0, work.job.stream, work, rows);
}

// The first block sums the tallies, and any others finish rows.
template <typename T>
__global__ void __launch_bounds__(kRowThreads, 4)
    finish_kernel(const __grid_constant__ FinishRow<T> work, int64_t rows) {
  if (blockIdx.x > 0) {
    const int64_t row = int64_t{blockIdx.x - 1} * kRowsPerBlock + warp_index();
    if (row < rows) work(WarpTeam{}, row);
    return;
  }
  const Slots<Tally> slots = work.job.tallies;
  Tally own;
#pragma unroll 4
  for (int slot = threadIdx.x; slot < slots.count; slot += kRowThreads) own += slots.data[slot];
  const Tally total = sum_over_threads(own);
  if (threadIdx.x == 0) conclude<Wide<T>>(work.job, total);
}

template <typename T>
void conclude_and_finish(const Alignment& job, int64_t rows) {
  start("finish", finish_kernel<T>, 1 + ceil_div(rows, kRowsPerBlock), kRowThreads, 0, job.stream,
        FinishRow<T>{job}, rows);
}

int64_t workspace(const Alignment& job) { return lay_out(job, nullptr).bytes; }

void prepare(const Alignment& job, void* memory) {
  const AlignmentSide &source = job.sides[kSource], &target = job.sides[kTarget];
  const Scratch scratch = lay_out(job, memory);
  const dim3 sort_grid(scratch.sort_blocks, 2);
  int* counts = scratch.sort_blocks > kMostBlocksInOneLaunch ? scratch.counts : nullptr;
  if (counts) start("count", sort_kernel<false>, sort_grid, kSortRows, 0, job.stream, job, counts);
  start("sort", sort_kernel<true>, sort_grid, kSortRows, 0, job.stream, job, counts);
  with_type(job.scalar, [&](auto zero) {
    using T = decltype(zero);
    if (job.normalize) for_rows("measure", MeasureRow<T>{job}, source.count + target.count);
    if (job.width > 0) {
      const dim3 grid(ceil_div(job.width, kSumColumns), scratch.chunks, 2);
      start("chunk sums", chunk_sums_kernel<T>, grid, kRowThreads, 0, job.stream, job, scratch);
      start("means", means_kernel<Wide<T>>, ceil_div(job.width, kMeanColumns), kMeanWarps * kWarp,
            0, job.stream, job, scratch);
    }
    begin_tally("centre", CentreRow<T>{job}, source.padded + target.padded);
  });
}

void hinges(const Alignment& job, const PairBlock& block, void* dots, int64_t pitch) {
  const int64_t pieces =
      ceil_div(block.size(kSource), kHingeRows) * ceil_div(block.size(kTarget), kHingeThreads);
  with_type(job.scalar, [&](auto zero) {
    using W = Wide<decltype(zero)>;
    start("hinges", hinge_kernel<W>, std::min(pieces, job.tallies.count), kHingeThreads, 0,
          job.stream, job, block, static_cast<W*>(dots), pitch);
  });
}

void finish(const Alignment& job) {
  const int64_t rows = job.sides[kSource].count + job.sides[kTarget].count;
  with_type(job.scalar, [&](auto zero) {
    conclude_and_finish<decltype(zero)>(job, wants_gradient(job) ? rows : 0);
  });
}

void paired(const Alignment& job) {
  const int64_t rows = job.sides[kSource].count;
  with_type(job.scalar, [&](auto zero) {
    using T = decltype(zero);
    begin_tally("paired", PairedRow<T, false>{job}, rows);
    conclude_and_finish<T>(job, 0);
    if (wants_gradient(job)) for_rows("paired gradient", PairedRow<T, true>{job}, rows);
  });
}

}  // namespace

const AlignmentKernels& alignment_kernels() {
  static constexpr AlignmentKernels kernels{workspace, prepare, hinges, finish, paired};
  return kernels;
}

}  // namespace clstance::cuda
