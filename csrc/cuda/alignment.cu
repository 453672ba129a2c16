// The alignment loss's CUDA kernels, but for those on tensor cores (alignment_tiles.cu).
// None of them needs the class counts on the host.
#include "../alignment_rows.h"
#include "team.cuh"

namespace clstance::cuda {
namespace {

// A stable counting sort, in which each block places kSortRows rows of one side.
constexpr int kSortRows = 1024;

// The rows of a side are summed in chunks of sorted rows. Chunks and buckets both rise along the
// rows, so chunk + bucket numbers the partial sums without a clash.
constexpr int kMostChunks = 256, kSumColumns = 128;

__device__ inline void add_to(double2& sums, double2 more) {
  sums.x += more.x;
  sums.y += more.y;
}

struct Scratch {
  double2* partial;  // [2, slots, width]: Σ x and Σ x²
  int* counts;       // [2, sort_blocks, kBuckets]
  int64_t chunk_rows, chunks, slots, sort_blocks, bytes;
};

Scratch lay_out(const Alignment& job, void* memory) {
  const int64_t rows = std::max(job.sides[kSource].count, job.sides[kTarget].count);
  Scratch scratch{};
  scratch.chunk_rows = round_up(ceil_div(rows, kMostChunks), 64);
  scratch.chunks = ceil_div(rows, scratch.chunk_rows);
  scratch.slots = scratch.chunks + kIgnored;
  scratch.sort_blocks = ceil_div(rows, kSortRows);
  const int64_t sums = 2 * scratch.slots * job.width;
  scratch.bytes = sums * sizeof(double2) + 2 * scratch.sort_blocks * kBuckets * sizeof(int);
  scratch.partial = static_cast<double2*>(memory);
  if (memory) scratch.counts = reinterpret_cast<int*>(scratch.partial + sums);
  return scratch;
}

// Without kPlace it only counts, for the other blocks to read in the next launch.
template <bool kPlace>
__global__ void __launch_bounds__(kSortRows)
    sort_kernel(const __grid_constant__ Alignment job, int* all_counts) {
  __shared__ int of_warp[kBuckets][kWarp];
  __shared__ int64_t totals[kBuckets], earlier[kBuckets];
  const AlignmentSide& side = job.sides[blockIdx.y];
  int* counts = all_counts + int64_t{blockIdx.y} * gridDim.x * kBuckets;
  const int lane = lane_index(), warp = warp_index();
  const int64_t row = int64_t{blockIdx.x} * kSortRows + threadIdx.x;
  const int bucket = row < side.count ? bucket_of(side.labels[row], job.ignore_index) : kBuckets;
  int rank = 0;
  for (int candidate = 0; candidate < kBuckets; ++candidate) {
    const unsigned members = __ballot_sync(kAllLanes, bucket == candidate);
    if (bucket == candidate) rank = __popc(members & ((1u << lane) - 1));
    if (lane == 0) of_warp[candidate][warp] = __popc(members);
  }
  __syncthreads();
  if (warp < kBuckets) {
    const int own = warp_sum(of_warp[warp][lane]);
    int64_t before = 0, after = 0;
    for (int block = lane; kPlace && block < gridDim.x; block += kWarp) {
      if (block != blockIdx.x) (block < blockIdx.x ? before : after) += counts[block * kBuckets + warp];
    }
    before = warp_sum(before);
    after = warp_sum(after);
    if (lane == 0) {
      if (!kPlace) counts[blockIdx.x * kBuckets + warp] = own;
      earlier[warp] = before;
      totals[warp] = before + own + after;
    }
  }
  if (!kPlace) return;
  __syncthreads();
  const auto start_of = [&](int wanted) {
    int64_t start = 0;
    for (int lower = 0; lower < wanted; ++lower) start += totals[lower];
    return start;
  };
  if (blockIdx.x == 0 && threadIdx.x <= kBuckets) side.starts[threadIdx.x] = start_of(threadIdx.x);
  if (row >= side.count) return;
  for (int lower = 0; lower < warp; ++lower) rank += of_warp[bucket][lower];
  side.order[start_of(bucket) + earlier[bucket] + rank] = row;
}

// The warps of a block take a chunk's rows in turn, kSumColumns columns of each.
template <typename T>
__global__ void __launch_bounds__(kRowThreads, 3)
    chunk_sums_kernel(const __grid_constant__ Alignment job, Scratch scratch) {
  constexpr int kRun = kSumColumns / kWarp, kRows = 4;
  __shared__ double2 of_warp[kRowsPerBlock][kSumColumns];
  const AlignmentSide& side = job.sides[blockIdx.z];
  const int left = blockIdx.x * kSumColumns;
  const int64_t top = blockIdx.y * scratch.chunk_rows;
  for (int bucket = 0; bucket < kIgnored; ++bucket) {
    const int64_t begin = max(top, side.starts[bucket]);
    const int64_t end = min(top + scratch.chunk_rows, side.starts[bucket + 1]);
    if (begin >= end) continue;
    double2 sums[kRun] = {};
    for (int64_t first = begin + warp_index() * kRows; first < end; first += kRowsPerBlock * kRows) {
      Wide<T> values[kRows][kRun];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const int64_t row = side.order[min(first + r, end - 1)];
        const Wide<T> scale = first + r < end ? scale_of<Wide<T>>(side, row) : 0;
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          const int d = min(left + i * kWarp + lane_index(), job.width - 1);
          values[r][i] = widen(input_row<T>(job, side, row)[d]) * scale;
        }
      }
#pragma unroll
      for (int n = 0; n < kRows * kRun; ++n) {
        const double value = values[n / kRun][n % kRun];
        add_to(sums[n % kRun], {value, value * value});
      }
    }
    __syncthreads();
    for (int i = 0; i < kRun; ++i) of_warp[warp_index()][i * kWarp + lane_index()] = sums[i];
    __syncthreads();
    if (threadIdx.x >= kSumColumns || left + threadIdx.x >= job.width) continue;
    double2 total{0, 0};
    for (const auto& columns : of_warp) add_to(total, columns[threadIdx.x]);
    const int64_t slot = blockIdx.z * scratch.slots + blockIdx.y + bucket;
    scratch.partial[slot * job.width + left + threadIdx.x] = total;
  }
}

// A block takes kMeanColumns columns, with a warp for each bucket of each side.
constexpr int kMeanColumns = 4, kMeanWarps = 2 * kIgnored;

template <typename W>
__global__ void __launch_bounds__(kMeanWarps* kWarp)
    means_kernel(const __grid_constant__ Alignment job, Scratch scratch) {
  __shared__ double2 of_bucket[kMeanWarps][kMeanColumns];
  const int index = warp_index() / kIgnored, bucket = warp_index() % kIgnored;
  const int column = lane_index() % kMeanColumns, slice = lane_index() / kMeanColumns;
  const int d = blockIdx.x * kMeanColumns + column;
  const AlignmentSide& side = job.sides[index];
  const int64_t size = bucket_size(side, bucket);
  double2 sums{0, 0};
  if (size > 0 && d < job.width) {
    const double2* partial = scratch.partial + (index * scratch.slots + bucket) * job.width + d;
    const int first = side.starts[bucket] / scratch.chunk_rows;
    const int last = (side.starts[bucket + 1] - 1) / scratch.chunk_rows;
#pragma unroll 8
    for (int chunk = first + slice; chunk <= last; chunk += kWarp / kMeanColumns) {
      add_to(sums, partial[int64_t{chunk} * job.width]);
    }
  }
  for (int step = kMeanColumns; step < kWarp; step *= 2) {
    sums.x += __shfl_xor_sync(kAllLanes, sums.x, step);
    sums.y += __shfl_xor_sync(kAllLanes, sums.y, step);
  }
  if (slice == 0) of_bucket[warp_index()][column] = sums;
  __syncthreads();
  if (slice > 0 || d >= job.width) return;
  double2 all{0, 0};
  for (const auto& columns : of_bucket) add_to(all, columns[column]);
  const W centre =
      centre_of(all.x, all.y, kept_rows(job.sides[kSource]) + kept_rows(job.sides[kTarget]));
  if (warp_index() == 0) static_cast<W*>(job.centre)[d] = centre;
  if (bucket < kClasses) {
    static_cast<W*>(side.means)[int64_t{bucket} * job.width + d] = size ? sums.x / size - centre : 0;
  }
}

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
  if (scratch.sort_blocks > 1) {
    start("count", sort_kernel<false>, sort_grid, kSortRows, 0, job.stream, job, scratch.counts);
  }
  start("sort", sort_kernel<true>, sort_grid, kSortRows, 0, job.stream, job, scratch.counts);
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
