// Kernels that sort the alignment loss's rows by label and average each class, with no wait for the
// class counts. A part of alignment.cu.
#pragma once

#include "../alignment_rows.h"
#include "team.cuh"

namespace clstance::cuda {
namespace {

// A stable counting sort, in which each block places kSortRows rows of one side.
constexpr int kSortRows = 1024, kMostBlocksInOneLaunch = 4;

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

// How many of the warp's rows lie in bucket `lane`, and this row's place among those in its own.
struct Census {
  int bucket, count = 0, rank = 0;

  __device__ Census(const Alignment& job, const AlignmentSide& side, int64_t row)
      : bucket(row < side.count ? bucket_of(side.labels[row], job.ignore_index) : kBuckets) {
#pragma unroll
    for (int candidate = 0; candidate < kBuckets; ++candidate) {
      const unsigned members = __ballot_sync(kAllLanes, bucket == candidate);
      if (bucket == candidate) rank = __popc(members & ((1u << lane_index()) - 1));
      if (lane_index() == candidate) count = __popc(members);
    }
  }
};

// Without kPlace it only counts, for the other blocks to read in the next launch. Given no counts,
// each block counts the others' rows itself.
template <bool kPlace>
__global__ void __launch_bounds__(kSortRows)
    sort_kernel(const __grid_constant__ Alignment job, int* all_counts) {
  __shared__ int of_warp[kBuckets][kWarp], recounted[2][kBuckets][kWarp];
  __shared__ int64_t totals[kBuckets], earlier[kBuckets];
  const AlignmentSide& side = job.sides[blockIdx.y];
  const auto count_at = [&](int block, int bucket) -> int& {
    return all_counts[(int64_t{blockIdx.y} * gridDim.x + block) * kBuckets + bucket];
  };
  const int lane = lane_index(), warp = warp_index();
  const int64_t row = int64_t{blockIdx.x} * kSortRows + threadIdx.x;
  const Census census(job, side, row);
  int below = 0, above = 0;
  for (int block = 0; !all_counts && block < gridDim.x; ++block) {
    if (block == blockIdx.x) continue;
    (block < blockIdx.x ? below : above) +=
        Census(job, side, block * kSortRows + threadIdx.x).count;
  }
  if (lane < kBuckets) {
    of_warp[lane][warp] = census.count;
    recounted[0][lane][warp] = below;
    recounted[1][lane][warp] = above;
  }
  __syncthreads();
  if (warp < kBuckets) {
    const int own = warp_sum(of_warp[warp][lane]);
    int64_t before = recounted[0][warp][lane], after = recounted[1][warp][lane];
    for (int block = lane; kPlace && all_counts && block < gridDim.x; block += kWarp) {
      if (block != blockIdx.x) (block < blockIdx.x ? before : after) += count_at(block, warp);
    }
    before = warp_sum(before);
    after = warp_sum(after);
    if (lane == 0) {
      if (!kPlace) count_at(blockIdx.x, warp) = own;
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
  int64_t position = start_of(census.bucket) + earlier[census.bucket] + census.rank;
  for (int lower = 0; lower < warp; ++lower) position += of_warp[census.bucket][lower];
  side.order[position] = row;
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
    for (int64_t first = begin + warp_index() * kRows; first < end;
         first += kRowsPerBlock * kRows) {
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
    static_cast<W*>(side.means)[int64_t{bucket} * job.width + d] =
        size ? sums.x / size - centre : 0;
  }
}

}  // namespace
}  // namespace clstance::cuda
