// Applies a slow Python function to a text through a memory of what it does to each cluster: a
// letter with the marks that follow it. The rules themselves stay in Python, written once.
#pragma once

#include <string>
#include <unordered_map>

#include "cpu/arrays.h"

namespace clstance::text {

class ClusterMap {
 public:
  enum Role { kUnseen, kStarts, kContinues, kNeedsContext };

  // `role` gives a character's Role. `convert` of a text must be that of its clusters, joined,
  // unless one of its characters needs context.
  ClusterMap(py::function convert, py::function role) : convert_(convert), role_(role) {}

  // The interpreter lock is held throughout, and guards the memory. Python code can let another
  // thread in, so nothing is kept from the map across a call to it.
  py::object operator()(const py::str& text) {
    const int kind = PyUnicode_KIND(text.ptr());
    const void* data = PyUnicode_DATA(text.ptr());
    const size_t length = PyUnicode_GET_LENGTH(text.ptr());
    std::u32string out(length, 0), cluster;
    size_t written = 0;
    for (size_t start = 0, end; start < length; start = end) {
      const char32_t code = PyUnicode_READ(kind, data, start);
      const Letter letter = look_up(code);
      for (end = start + 1; end < length; ++end) {
        if (look_up(PyUnicode_READ(kind, data, end)).role != kContinues) break;
      }
      if (letter.role == kNeedsContext || end - start > kLongestCluster) return convert_(text);
      if (end == start + 1 && letter.is_one) {
        out[written++] = letter.converted;
        continue;
      }
      cluster.clear();
      for (size_t i = start; i < end; ++i) cluster.push_back(PyUnicode_READ(kind, data, i));
      const std::u32string& converted = look_up(cluster);
      out.resize(std::max(out.size(), written + converted.size() + length - end));
      written += converted.copy(out.data() + written, converted.size());
    }
    return to_python({out.data(), written});
  }

 private:
  static constexpr size_t kLongestCluster = 8, kMostClusters = 1 << 16;

  struct Letter {
    uint32_t role : 2, is_one : 1, converted : 21;
  };

  static py::object to_python(std::u32string_view text) {
    PyObject* string = PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, text.data(), text.size());
    if (!string) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(string);
  }

  std::u32string convert(std::u32string_view text) {
    const py::str result = convert_(to_python(text));
    std::u32string codes(PyUnicode_GET_LENGTH(result.ptr()), 0);
    for (size_t i = 0; i < codes.size(); ++i) codes[i] = PyUnicode_READ_CHAR(result.ptr(), i);
    return codes;
  }

  [[gnu::noinline]] void learn(char32_t code) {
    const std::u32string converted = convert({&code, 1});
    const uint32_t role = role_(to_python({&code, 1})).cast<uint32_t>();
    letters_[code] = {role, converted.size() == 1, converted[0]};
  }

  Letter look_up(char32_t code) {
    if (letters_[code].role == kUnseen) learn(code);
    return letters_[code];
  }

  const std::u32string& look_up(const std::u32string& cluster) {
    if (const auto found = clusters_.find(cluster); found != clusters_.end()) return found->second;
    std::u32string converted = convert(cluster);
    if (clusters_.size() >= kMostClusters) clusters_.clear();
    return clusters_[cluster] = std::move(converted);
  }

  py::function convert_, role_;
  std::vector<Letter> letters_ = std::vector<Letter>(0x110000);
  std::unordered_map<std::u32string, std::u32string> clusters_;
};

}  // namespace clstance::text
