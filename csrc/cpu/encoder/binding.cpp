// The integer encoder as a Python class over NumPy arrays. Every size and index is checked here.
#if defined(__x86_64__)
#include "cpu/arrays.h"
#include "cpu/encoder/model.h"

namespace clstance::cpu::encoder {
namespace {

using Arrays = std::vector<Array<float>>;

// Takes a weight and a bias off the front. A LayerNorm has one input for each output.
Affine next_affine(Arrays::const_iterator& next, int64_t outputs, int64_t inputs = 1) {
  const Array<float>&weight = *next++, &bias = *next++;
  require(weight.size() == outputs * inputs && bias.size() == outputs, "a weight has a wrong size");
  return {weight.data(), bias.data()};
}

class IntegerEncoder {
 public:
  // `embeddings`: the word, position and segment tables, and the LayerNorm's weight and bias.
  // Each of `layers`: a weight and a bias for each member of LayerWeights.
  IntegerEncoder(const Arrays& embeddings, const std::vector<Arrays>& layers, int width, int inner,
                 int heads, float epsilon, int bits, int threads)
      : embeddings_(embeddings), width_(width) {
    const int step = bits == 8 ? 128 : 16;
    require((bits == 8 || bits == 16) && threads > 0 && heads > 0 && width > 0 && inner > 0 &&
                width % (16 * heads) == 0 && width % step == 0 && inner % step == 0,
            "the integer encoder does not take this shape");
    require(embeddings.size() == 5 && !layers.empty(), "weights are missing");
    for (int i = 0; i < 3; ++i) {
      require(embeddings[i].ndim() == 2 && embeddings[i].shape(1) == width,
              "a table has a wrong width");
    }
    auto next = embeddings.begin() + 3;
    const Embeddings tables{embeddings[0].data(), embeddings[1].data(), embeddings[2].data(),
                            next_affine(next, width)};
    std::vector<LayerWeights> weights;
    for (const Arrays& layer : layers) {
      require(layer.size() == 12, "a layer has six weights and six biases");
      next = layer.begin();
      weights.push_back({next_affine(next, 3 * width, width), next_affine(next, width, width),
                         next_affine(next, width), next_affine(next, inner, width),
                         next_affine(next, width, inner), next_affine(next, width)});
    }
    const py::gil_scoped_release unlocked;
    model_ = std::make_unique<Model>(Shape{width, inner, heads, bits, epsilon}, tables, weights,
                                     threads);
  }

  Array<float> encode(const Array<int32_t>& ids, const Array<int32_t>& segment_ids,
                      const Array<int64_t>& offsets, bool first_only, int threads) {
    const Batch batch{ids.data(), segment_ids.data(), offsets.data(), offsets.size() - 1,
                      first_only};
    require(threads > 0 && batch.texts >= 0 && batch.offsets[0] == 0 &&
                batch.offsets[batch.texts] == ids.size() && segment_ids.size() == ids.size(),
            "offsets must run from 0 to the number of tokens");
    for (int64_t text = 0; text < batch.texts; ++text) {
      const int64_t length = batch.offsets[text + 1] - batch.offsets[text];
      require(length > 0 && length <= embeddings_[1].shape(0), "a text is empty or too long");
    }
    const size_t words = embeddings_[0].shape(0), segments = embeddings_[2].shape(0);
    for (int64_t token = 0; token < batch.offsets[batch.texts]; ++token) {
      require(size_t(batch.ids[token]) < words && size_t(batch.segment_ids[token]) < segments,
              "a token or segment id is not in its table");
    }
    Array<float> vectors({batch.texts, width_});
    float* out = vectors.mutable_data();
    if (batch.texts > 0) {
      const py::gil_scoped_release unlocked;
      model_->encode(batch, threads, out);
    }
    return vectors;
  }

 private:
  Arrays embeddings_;
  int64_t width_;
  std::unique_ptr<Model> model_;
};

const Binding binding([](py::module_& module) {
  module.def("product_instructions", &product_instructions);
  py::class_<IntegerEncoder>(module, "IntegerEncoder", py::module_local())
      .def(py::init<const Arrays&, const std::vector<Arrays>&, int, int, int, float, int, int>())
      .def("encode", &IntegerEncoder::encode);
});

}  // namespace
}  // namespace clstance::cpu::encoder
#endif
