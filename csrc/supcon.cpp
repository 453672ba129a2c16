// Runs the supervised contrastive loss on either device: allocates, and takes the rows in strips.
#include "supcon.h"

#include <ATen/ops/empty.h>

#include <numbers>

#include "losses.h"
#include "operator.h"
#include "workspace.h"

namespace clstance {
namespace {

// Too few rows make poor products, and too many leave little for symmetry to save.
int64_t strip_height(int64_t count, const Tensor& like) {
  constexpr int64_t kGpuPairs = 1 << 25;
  const int64_t most = like.is_cuda() ? std::clamp<int64_t>(kGpuPairs / count, 256, 2048)
                                      : std::clamp<int64_t>(count / 4, 128, 256);
  return even_step(count, most, 8);
}

const SupconKernels& kernels_for(const Tensor& tensor) {
#ifdef CLSTANCE_WITH_CUDA
  if (tensor.is_cuda()) return cuda::supcon_kernels();
#endif
  return cpu::supcon_kernels();
}

// The labels in a type that the kernels read, converted only if need be.
std::pair<Tensor, LabelType> readable(const Tensor& labels) {
  if (labels.dim() == 1) return {packed(labels, at::kLong), LabelType::ClassIds};
  switch (labels.scalar_type()) {
    case at::kBool:
    case at::kByte: return {labels.contiguous(), LabelType::Bytes};
    case at::kLong: return {labels.contiguous(), LabelType::Int64};
    case at::kDouble: return {labels.contiguous(), LabelType::Float64};
    default: return {packed(labels, at::kFloat), LabelType::Float32};
  }
}

// A strip has whole rows, so one pass over it gives the softmax and its coefficients.
void pairs_by_products(Supcon& job, const Tensor& like, bool gradient, Workspace& space) {
  const auto wide = wide_type(like), unit = like.element_size() == 2 ? at::kHalf : wide;
  const int64_t wide_size = c10::elementSize(wide), unit_size = c10::elementSize(unit);
  const int64_t height = strip_height(job.count, like);
  Workspace early(like);
  job.padded = round_up(job.count, 8);
  job.stride = round_up(std::max(job.width, 1), kRowUnit);
  job.unit_length = 1;
  job.slabs = 1;
  job.units = early.bytes(job.padded * job.stride * unit_size);
  job.words = early.array<uint32_t>(ceil_div(job.label_count, 32) * job.padded);
  job.sums = space.bytes(job.count * 3 * wide_size);
  job.products = gradient ? space.bytes(job.count * job.stride * wide_size) : nullptr;
  Strip strip{.pitch = round_up(job.count, 16) + 16};
  strip.normalizers = early.bytes(3 * job.padded * wide_size);
  strip.dots = strip.coefficients = early.bytes(height * strip.pitch * wide_size);
  if (gradient && unit != wide) strip.coefficients = early.bytes(height * strip.pitch * unit_size);

  const SupconKernels& kernels = kernels_for(like);
  const auto at = like.device();
  const Matrix units{job.units, unit, job.padded, job.stride, job.stride};
  const Matrix products{job.products, wide, job.count, job.stride, job.stride};
  kernels.prepare(job);
  for (strip.begin = 0; strip.begin < job.count; strip.begin = strip.end) {
    strip.end = std::min(strip.begin + height, job.count);
    const Matrix own = units.slice(strip.begin, strip.end);
    multiply(at, own, units.transposed(), Into::Replace,
             {strip.dots, wide, own.rows, job.padded, strip.pitch});
    kernels.softmax(job, strip);
    if (!gradient) continue;
    const Matrix coefficients{strip.coefficients, unit, own.rows, strip.end, strip.pitch};
    multiply(at, coefficients, units.slice(0, strip.end), Into::Replace,
             products.slice(strip.begin, strip.end));
    multiply(at, coefficients.transposed(), own, Into::Add, products.slice(0, strip.end));
  }
  kernels.score(job);
}

bool suits_tiles(const Supcon& job, const Tensor& like) {
  return like.element_size() == 2 && job.width <= kTile &&
         job.label_count <= cuda::kMaxLabelsForTiles && job.temperature >= cuda::kColdestForTiles &&
         job.temperature <= cuda::kHottestForTiles;
}

void pairs_by_tiles(Supcon& job, bool gradient, Workspace& space) {
  const int64_t tiles = ceil_div(job.count, kTile);
  job.padded = tiles * kTile;
  job.stride = kTile;
  // At this length a dot product is s_ik × log₂ e, ready for the GPU's exp2.
  job.unit_length = std::sqrt(std::numbers::log2e / job.temperature);
  job.slabs = std::clamp<int64_t>(kResidentBlocks / tiles, 1, ceil_div(tiles, 2));
  job.units = space.array<uint16_t>(job.padded * kTile);
  job.tags = space.bytes(job.padded * cuda::kTagBytes);
  job.sums = space.array<RowSums<float>>(job.slabs * job.padded);
  job.factors = gradient ? space.array<float>(2 * job.padded) : nullptr;
  job.products = gradient ? space.array<float>(job.slabs * job.padded * kTile) : nullptr;
#ifdef CLSTANCE_WITH_CUDA
  cuda::supcon_kernels().prepare(job);
  cuda::supcon_sum_tiles(job);
  cuda::supcon_kernels().score(job);
  if (gradient) cuda::supcon_gradient_tiles(job);
#endif
}

// clstance_ext.supcon_loss explains what is wrong; this only keeps the kernels within bounds.
void check_arguments(const Tensor& embeddings, const Tensor& labels,
                     const std::optional<Tensor>& weights, const std::optional<Tensor>& groups) {
  check_floating(embeddings, "embeddings");
  const auto fits = [&](const Tensor& tensor, int64_t most_dims, int64_t size) {
    return tensor.dim() >= 1 && tensor.dim() <= most_dims && tensor.size(0) == size &&
           tensor.device() == embeddings.device();
  };
  TORCH_CHECK_VALUE(
      embeddings.dim() == 2 && fits(labels, 2, embeddings.size(0)) &&
          (!weights || fits(*weights, 1, labels.dim() == 1 ? 2 : labels.size(1) + 1)) &&
          (!groups || fits(*groups, 1, embeddings.size(0))),
      "embeddings, labels, weights and groups disagree in shape or device");
}

}  // namespace

std::tuple<Tensor, Tensor> supcon_with_gradient(const Tensor& embeddings, const Tensor& labels,
                                                double temperature,
                                                const std::optional<Tensor>& weights,
                                                const std::optional<Tensor>& groups,
                                                int64_t ignore_index, bool wanted) {
  check_arguments(embeddings, labels, weights, groups);
  const KernelScope scope(embeddings);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const auto wide = wide_type(embeddings);
  const auto options = embeddings.options().dtype(wide);
  const Tensor input = packed(embeddings, embeddings.is_cuda() ? embeddings.scalar_type() : wide);
  const auto [label_values, label_type] = readable(labels);
  const Tensor table = weights ? packed(*weights, wide) : Tensor();
  const Tensor group_ids = groups ? packed(*groups, at::kLong) : Tensor();
  Tensor loss = at::empty({}, options);

  Workspace space(input);
  Supcon job{};
  job.scalar = scalar_of(input);
  job.count = c10::checked_convert<int>(input.size(0), "int");
  job.width = c10::checked_convert<int>(input.size(1), "int");
  if (job.count == 0) return {loss.zero_(), at::empty({0, job.width}, options)};
  job.input = input.const_data_ptr();
  job.temperature = temperature;
  job.labels = label_values.const_data_ptr();
  job.label_type = label_type;
  job.label_count = labels.dim() == 1 ? 1 : c10::checked_convert<int>(labels.size(1), "int");
  job.weights = weights ? table.const_data_ptr() : nullptr;
  job.groups = groups ? group_ids.const_data_ptr<int64_t>() : nullptr;
  job.ignore_index = ignore_index;
  job.scales = space.bytes(job.count * c10::elementSize(wide));
  job.tallies = space.slots<AnchorTally>(std::min<int64_t>(ceil_div(job.count, 256), 32));
  job.loss = loss.data_ptr();
  job.stream = space.stream();
  suits_tiles(job, input) ? pairs_by_tiles(job, wanted, space)
                          : pairs_by_products(job, input, wanted, space);

  Tensor gradient = new_tensor({wanted ? job.count : 0, job.width}, options);
  job.gradient = gradient.data_ptr();
  kernels_for(input).finish(job);
  return {loss, gradient};
}

}  // namespace clstance
