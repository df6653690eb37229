#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "opscope/tensor.h"

namespace opscope {

struct DumpEntry {
  std::string name;
  std::string node;
  bool recomputed = false;
  std::vector<std::int64_t> trips;
  std::int64_t position = 0;  ///< The manifest is sorted by this.
};

/// Writes a dump: each tensor's .npy file as it comes, then manifest.json, then _SUCCESS.
class DumpWriter {
 public:
  /// The folder must be new, empty, or an earlier dump, whose files stay until `finish`.
  explicit DumpWriter(std::filesystem::path folder);
  DumpWriter(const DumpWriter&) = delete;
  DumpWriter& operator=(const DumpWriter&) = delete;

  /// Without `finish`, removes what it wrote.
  ~DumpWriter();

  void add(DumpEntry entry, const Tensor& tensor);
  void finish();

  std::int64_t count() const { return std::ssize(records_); }

 private:
  struct Record : DumpEntry {
    std::string file;
    TensorType type;
  };

  std::string manifest();

  std::filesystem::path folder_;
  std::filesystem::path staging_;
  std::vector<std::string> earlier_files_;
  std::vector<Record> records_;
};

}  // namespace opscope
