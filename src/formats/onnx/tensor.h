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

 private:
  Bytes external_bytes(std::map<std::string, std::string> keys, std::size_t expected);

  ReadOptions options_;
  std::map<std::string, Bytes> files_;
};

/// A TensorProto with raw data.
std::string tensor_proto(const std::string& name, const Tensor& tensor);

}  // namespace opscope
