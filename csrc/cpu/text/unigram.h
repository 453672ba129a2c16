// A SentencePiece unigram tokenizer that works word by word.
//
// The library adds float32 scores over the whole text, so deep in a long one rounding decides near
// ties, and a word's pieces depend on where it stands. Here, as in `tokenizers`, each word is
// scored alone in double precision. That also lets the pieces of recent words be remembered.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <span>

#include "cpu/text/normalizer.h"

namespace clstance::text {

// Code points of 1, 2 or 4 bytes each, as Python stores a string.
struct Text {
  const void* data;
  size_t length;
  int unit_bytes;

  // Calls body(units, length).
  template <typename Body>
  void visit(const Body& body) const {
    if (unit_bytes == 1) body(static_cast<const uint8_t*>(data), length);
    if (unit_bytes == 2) body(static_cast<const uint16_t*>(data), length);
    if (unit_bytes == 4) body(static_cast<const uint32_t*>(data), length);
  }
};

class Unigram {
 public:
  // `model` is the contents of a SentencePiece .model file.
  explicit Unigram(std::string_view model);
  ~Unigram();

  int size() const { return size_; }

  // Returns the texts' piece ids, and writes how many each has. Any number of threads may call it.
  std::vector<int32_t> encode(std::span<const Text> texts, int64_t* counts);

 private:
  // The trie is one hash table of edges, and a node is the slot of the edge that leads to it. An
  // edge is placed by the hash of its whole path, so a word's slots can all be fetched at once.
  struct Edge {
    int32_t parent = kEmpty;
    char32_t code = 0;
    int32_t piece = -1;
    float score = 0;
  };
  static constexpr int32_t kEmpty = -2, kRoot = -1;
  struct Scratch;

  size_t first_slot(uint64_t path) const { return (path >> 32) * edges_.size() >> 32; }
  size_t slot_of(uint64_t path, int32_t parent, char32_t code) const;
  template <typename Unit>
  void encode_text(const Unit* text, size_t length, Scratch& scratch, std::vector<int32_t>& ids);
  template <typename Unit>
  void encode_word(const Unit* word, size_t length, Scratch& scratch, std::vector<int32_t>& ids);
  void segment(std::u32string_view word, Scratch& scratch, std::vector<int32_t>& ids) const;

  Normalizer normalizer_;
  std::vector<Edge> edges_;
  int size_ = 0, unknown_ = 0;
  double unknown_score_ = 0;
  bool newline_is_space_ = false;
  std::mutex idle_lock_;
  std::vector<std::unique_ptr<Scratch>> idle_;
};

}  // namespace clstance::text
