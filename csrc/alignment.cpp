// Runs the alignment loss on either device: allocates, and takes the pairs in bounded blocks.
#include "alignment.h"

#include <ATen/ops/empty.h>

#include "losses.h"
#include "operator.h"
#include "workspace.h"

namespace clstance {
namespace {

struct Blocking {
  int64_t rows, columns;
  // Multiply-adds in a block of equal labels below which leaving it out saves less than it costs.
  // On a GPU, finding such blocks means waiting for the device.
  int64_t worth_skipping;
};
constexpr Blocking kCpuBlocking{cpu::kBlockSide, cpu::kBlockSide, int64_t{1} << 22};
constexpr Blocking kGpuBlocking{4096, 8192, int64_t{1} << 29};

// The tensor-core kernels keep two bits for each pair of at most this many tiles: 128 MB.
constexpr int64_t kTilesPerBlock = 32768, kMaxTargetTiles = 256;

const AlignmentKernels& kernels_for(const Tensor& tensor) {
#ifdef CLSTANCE_WITH_CUDA
  if (tensor.is_cuda()) return cuda::alignment_kernels();
#endif
  return cpu::alignment_kernels();
}

// A GPU kernel that tallies these rows has as many blocks as there are slots.
int64_t slots_for(int64_t rows) { return std::min<int64_t>(ceil_div(rows, 8), 4096); }

template <typename Visit>
void for_blocks(const PairBlock& whole, int64_t rows, int64_t columns, const Visit& visit) {
  for (int64_t j = whole.begin[kTarget]; j < whole.end[kTarget]; j += columns) {
    for (int64_t i = whole.begin[kSource]; i < whole.end[kSource]; i += rows) {
      visit(PairBlock{
          {i, j},
          {std::min(i + rows, whole.end[kSource]), std::min(j + columns, whole.end[kTarget])}});
    }
  }
}

// Rectangles that cover all pairs, less the ignored rows and the large blocks of equal labels.
std::vector<PairBlock> regions(const Alignment& job, const Workspace& space, int64_t threshold) {
  const int64_t rows = job.sides[kSource].count, columns = job.sides[kTarget].count;
  int64_t starts[2][kBuckets + 1];
  if (double(rows) * columns * job.width < 4.0 * threshold ||
      !space.read(starts, job.sides[kSource].starts, sizeof(starts))) {
    return {{{0, 0}, {rows, columns}}};
  }
  const int64_t *source = starts[kSource], *target = starts[kTarget];
  std::vector<PairBlock> found;
  const auto add = [&](int64_t top, int64_t bottom, int64_t left, int64_t right) {
    if (top < bottom && left < right) found.push_back({{top, left}, {bottom, right}});
  };
  int64_t covered = 0;
  for (int label = 0; label < kClasses; ++label) {
    const double pairs =
        double(source[label + 1] - source[label]) * double(target[label + 1] - target[label]);
    if (pairs * job.width < threshold) continue;
    add(covered, source[label], 0, target[kIgnored]);
    add(source[label], source[label + 1], 0, target[label]);
    add(source[label], source[label + 1], target[label + 1], target[kIgnored]);
    covered = source[label + 1];
  }
  add(covered, source[kIgnored], 0, target[kIgnored]);
  return found;
}

// A matrix product for each block and one fused pass over it, then on a GPU two more products.
void pairs_by_products(const Alignment& job, const Tensor& like, Workspace& space) {
  const Blocking limits = like.is_cuda() ? kGpuBlocking : kCpuBlocking;
  const auto type = like.scalar_type();
  const auto at = like.device();
  const int64_t pitch = round_up(std::min(job.sides[kTarget].count, limits.columns), 16) + 16;
  void* buffer =
      space.bytes(std::min(job.sides[kSource].count, limits.rows) * pitch * like.element_size());

  const auto visit = [&](const PairBlock& block) {
    const auto part = [&](int side, void* data) {
      return Matrix{data, type, 0, job.stride, job.stride}.slice(block.begin[side],
                                                                 block.end[side]);
    };
    const AlignmentSide &source = job.sides[kSource], &target = job.sides[kTarget];
    const Matrix s = part(kSource, source.rows), t = part(kTarget, target.rows);
    const Matrix pairs{buffer, type, s.rows, t.rows, pitch};
    multiply(at, s, t.transposed(), Into::Replace, pairs);
    kernels_for(like).hinges(job, block, buffer, pitch);
    if (like.is_cpu()) return;
    if (source.products) multiply(at, pairs, t, Into::Add, part(kSource, source.products));
    if (target.products) {
      multiply(at, pairs.transposed(), s, Into::Add, part(kTarget, target.products));
    }
  };
  for (const PairBlock& region : regions(job, space, limits.worth_skipping)) {
    for_blocks(region, even_step(region.size(kSource), limits.rows, 16),
               even_step(region.size(kTarget), limits.columns, 16), visit);
  }
}

// The tiles in one block of the tensor-core kernels, for each side.
std::pair<int64_t, int64_t> tiles_per_block(const Alignment& job) {
  const int64_t columns = even_step(job.sides[kTarget].padded / kTile, kMaxTargetTiles, 1);
  const int64_t limit = std::min<int64_t>(kTilesPerBlock / columns, cuda::kMaxTilesPerSide);
  return {even_step(job.sides[kSource].padded / kTile, limit, 1), columns};
}

// Into how many partial sums the tensor-core kernels cut a side's products. With one, a short side
// facing a long one, or a side that does not fill the GPU, leaves a few blocks with all the work.
int slabs_for(const Alignment& job, int index) {
  const int64_t own = ceil_div(job.sides[index].count, kTile),
                other = job.sides[1 - index].count / kTile;
  const int64_t to_fill = std::min(kResidentBlocks / (own * job.stride / kTile), other / 8);
  return std::clamp<int64_t>(std::max(other / (2 * own), to_fill), 1, 16);
}

void pairs_by_tiles([[maybe_unused]] const Alignment& job, [[maybe_unused]] Workspace& space) {
#ifdef CLSTANCE_WITH_CUDA
  const auto [rows, columns] = tiles_per_block(job);
  cuda::TileBuffers buffers{};
  if (job.sides[kSource].products || job.sides[kTarget].products) {
    buffers.coefficients = space.array<uint32_t>(rows * columns * cuda::kCoefficientBytes / 4);
    buffers.live = space.array<uint8_t>(rows * columns);
  }
  const PairBlock whole{{0, 0}, {job.sides[kSource].padded, job.sides[kTarget].padded}};
  for_blocks(whole, rows * kTile, columns * kTile, [&](const PairBlock& block) {
    cuda::alignment_cost_tiles(job, block, buffers);
    if (buffers.coefficients) cuda::alignment_product_tiles(job, block, buffers);
  });
#endif
}

// Everything up to `finish`. The rows and pairs are freed before the gradients are allocated.
void visit_all_pairs(Alignment& job, const Tensor& like, const bool (&wanted)[2],
                     Workspace& space) {
  const bool tiled = like.element_size() == 2;
  const int64_t wide = c10::elementSize(wide_type(like));
  Workspace early(like);
  job.stride = round_up(std::max(job.width, 1), tiled ? kTile : kRowUnit);
  int64_t* starts = space.array<int64_t>(2 * (kBuckets + 1));
  char* averages = space.array<char>((2 * kClasses + 1) * wide * job.width);
  job.centre = averages + 2 * kClasses * wide * job.width;
  for (int index : {kSource, kTarget}) {
    AlignmentSide& side = job.sides[index];
    side.padded = round_up(side.count, tiled ? kTile : 1);
    side.starts = starts + index * (kBuckets + 1);
    side.means = averages + index * kClasses * wide * job.width;
    side.order = space.array<int64_t>(side.count);
    side.scales = job.normalize ? space.bytes(side.count * wide) : nullptr;
    side.rows = early.bytes(side.padded * job.stride * like.element_size());
    side.sorted_labels = static_cast<int64_t*>(early.bytes(side.padded * (8 + wide)));
    side.squares = side.sorted_labels + side.padded;
    if (!wanted[index]) continue;
    side.slabs = tiled ? slabs_for(job, index) : 1;
    const int64_t column = side.slabs * side.padded * wide, size = column * (job.stride + 1);
    side.products = tiled || like.is_cpu() ? space.bytes(size) : space.gpu_zeros(size);
    side.weights = static_cast<char*>(side.products) + column * job.stride;
  }
  const int64_t rows = job.sides[kSource].padded + job.sides[kTarget].padded;
  const auto [down, across] = tiled ? tiles_per_block(job) : std::pair<int64_t, int64_t>{1, 1};
  job.tallies = space.slots<Tally>(std::max(slots_for(rows), down * across));

  const AlignmentKernels& kernels = kernels_for(like);
  kernels.prepare(job, early.bytes(kernels.workspace(job)));
  tiled ? pairs_by_tiles(job, early) : pairs_by_products(job, like, early);
}

// clstance_ext.alignment_loss explains what is wrong; this only keeps the kernels within bounds.
void check_side(const Tensor& rows, const Tensor& labels, const Tensor& source) {
  TORCH_CHECK_VALUE(rows.dim() == 2 && rows.size(1) == source.size(1) && labels.dim() == 1 &&
                        labels.size(0) == rows.size(0) && rows.dtype() == source.dtype() &&
                        rows.device() == source.device() && labels.device() == source.device(),
                    "source, target and their labels disagree in shape, type or device");
}

}  // namespace

std::tuple<Tensor, Tensor, Tensor, Tensor> alignment_with_gradients(
    const Tensor& source, const Tensor& target, const Tensor& source_labels,
    const Tensor& target_labels, double margin, bool paired, bool normalize, int64_t ignore_index,
    bool source_gradient, bool target_gradient) {
  check_floating(source, "source");
  check_side(source, source_labels, source);
  check_side(target, target_labels, source);
  TORCH_CHECK_VALUE(!paired || source.size(0) == target.size(0),
                    "paired needs as many target rows as source rows");
  const KernelScope scope(source);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const auto options = source.options().dtype(wide_type(source));
  const auto type = source.is_cuda() ? source.scalar_type() : wide_type(source);
  const Tensor inputs[] = {packed(source, type), packed(target, type)};
  const Tensor labels[] = {packed(source_labels, at::kLong), packed(target_labels, at::kLong)};
  const bool wanted[] = {source_gradient, target_gradient};
  const bool empty = source.size(0) == 0 || target.size(0) == 0;

  Workspace space(source);
  Alignment job{};
  job.scalar = scalar_of(inputs[kSource]);
  job.width = c10::checked_convert<int>(source.size(1), "int");
  job.margin = margin;
  job.normalize = normalize;
  job.ignore_index = ignore_index;
  job.stream = space.stream();
  for (int index : {kSource, kTarget}) {
    job.sides[index].count = inputs[index].size(0);
    job.sides[index].input = inputs[index].const_data_ptr();
    job.sides[index].labels = labels[index].const_data_ptr<int64_t>();
  }
  if (!empty && !paired) visit_all_pairs(job, inputs[kSource], wanted, space);

  Tensor loss = at::empty({}, options), parts = at::empty({3}, options), gradients[2];
  job.loss = loss.data_ptr();
  job.parts = parts.data_ptr();
  for (int index : {kSource, kTarget}) {
    const int64_t rows = wanted[index] ? job.sides[index].count : 0;
    gradients[index] = new_tensor({rows, job.width}, options);
    job.sides[index].gradient = wanted[index] ? gradients[index].data_ptr() : nullptr;
  }
  if (empty) {
    for (const Tensor& result : {loss, parts, gradients[0], gradients[1]}) result.zero_();
  } else if (paired) {
    job.tallies = space.slots<Tally>(slots_for(source.size(0)));
    job.pairs = space.array<double>(1);
    kernels_for(source).paired(job);
  } else {
    kernels_for(source).finish(job);
  }
  return {loss, parts, gradients[kSource], gradients[kTarget]};
}

}  // namespace clstance
