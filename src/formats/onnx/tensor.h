#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "formats/model_files.h"

namespace opscope {

/// Reads TensorProtos in place, mapping each file of external data once.
class OnnxTensorReader {
 public:
  explicit OnnxTensorReader(ReadOptions options) : options_(std::move(options)) {}

  /// The tensor's name, and elements that may be misaligned.
  std::pair<std::string, Tensor> read(const Bytes& message);

  bool has_read_files() const { return !files_.empty(); }

 private:
  Bytes external_bytes(std::map<std::string, std::string> keys, std::size_t expected);

  ReadOptions options_;
  std::map<std::string, Bytes> files_;
};

/// A TensorProto with raw data.
std::string tensor_proto(const std::string& name, const Tensor& tensor);

/// The file beside a model that holds its weights.
class ExternalData {
 public:
  explicit ExternalData(const std::filesystem::path& path)
      : file_(path), location_(path.filename().string()) {}

  /// Appends the elements, and gives the TensorProto that points to them.
  std::string add(const std::string& name, const Tensor& tensor);
  void commit() { file_.commit(); }

 private:
  OutputFile file_;
  std::string location_;
  std::size_t size_ = 0;
};

}  // namespace opscope
