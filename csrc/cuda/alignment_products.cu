// From packed coefficients to both sides' products and weights. See alignment_tiles.cuh.
#include "alignment_tiles.cuh"

namespace clstance::cuda {
namespace {

constexpr uint32_t kTopBits = 0xc000c000;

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

constexpr int kProductStageBytes = 2 * kTilePanelBytes + kCoefficientBytes;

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
        copy_panel<kTile>(stage + kTilePanelBytes, from + kPanelColumns, job.stride);
        copy_bytes(stage + 2 * kTilePanelBytes, words + k * tile_step * (kCoefficientBytes / 4),
                   kCoefficientBytes);
      },
      [&](int, uint32_t stage) {
        uint32_t coefficients[8][4];
        unpack(stage + 2 * kTilePanelBytes, index == kTarget, coefficients);
        if (strip == 0) add_weights(coefficients, weights);
        begin_products(sums, coefficients);
        combine_rows<T>(sums, coefficients, stage);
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

}  // namespace

void alignment_product_tiles(const Alignment& job, const PairBlock& block,
                             const TileBuffers& buffers) {
  int blocks[2];
  for (int side : {kSource, kTarget}) {
    blocks[side] = block.size(side) / kTile * job.sides[side].slabs * (job.stride / kTile);
  }
  // The side with fewer blocks has longer ones, which should not be the last to start.
  const int leading = blocks[kSource] <= blocks[kTarget] ? kSource : kTarget;
  const auto kernel =
      job.scalar == Scalar::Float16 ? product_kernel<__half> : product_kernel<__nv_bfloat16>;
  start("pair products", kernel, blocks[kSource] + blocks[kTarget], kTileThreads,
        shared_bytes_for(0, kProductStageBytes), job.stream, job, block, buffers, leading,
        blocks[leading]);
}

}  // namespace clstance::cuda
