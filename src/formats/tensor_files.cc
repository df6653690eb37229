#include "opscope/tensor_files.h"

#include "formats/model_files.h"
#include "formats/tensor_formats.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace opscope {

Tensor tensor_in(const Bytes& bytes, const TensorType& type) {
  if (const std::size_t needed = byte_count(type); bytes.view.size() != needed) {
    throw invalid("expected {} bytes of data for {}, found {}", needed, type, bytes.view.size());
  }
  return Tensor::borrow(type.dtype, type.shape, bytes.view.data(), bytes.owner);
}

TensorMap map_tensors(const std::filesystem::path& path, const std::vector<std::string>& needed) {
  const Bytes content = map_file(path);
  return within(path.string(), [&]() -> TensorMap {
    if (is_safetensors(content.view)) return read_safetensors(content);
    if (const std::optional<std::string> other = recognize_content(content.view)) {
      throw invalid("expected {}, found {}", kTensorFormats, *other);
    }
    if (is_npy(content.view)) return {{"", read_npy(content)}};
    if (is_tvm_params(content.view)) return read_tvm_params(content);
    if (!is_npz(content.view)) return read_tensor_proto(content, path.parent_path());
    std::vector<std::string> passed_over;
    TensorMap tensors = read_npz(content, needed, passed_over);
    if (!passed_over.empty()) {
      if (tensors.empty())
        throw invalid("expected an array of numbers, found only {}", quoted_list(passed_over));
      log_at(LogLevel::kWarn, "{}: passed over what is not an array of numbers: {}", path,
             quoted_list(passed_over));
    }
    return tensors;
  });
}

TensorMap load_tensors(const std::filesystem::path& path) { return load_tensors(path, {}); }

TensorMap load_tensors(const std::filesystem::path& path, const std::vector<std::string>& needed) {
  return guarded([&] {
    TensorMap tensors = map_tensors(path, needed);
    for (auto& entry : tensors) entry.second = entry.second.clone();
    return tensors;
  });
}

Tensor load_tensor(const std::filesystem::path& path) {
  const TensorMap tensors = load_tensors(path);
  if (tensors.size() == 1) return tensors.begin()->second;
  throw invalid("{}: expected one tensor, found {}", path, quoted_list(keys_of(tensors)));
}

void check_tensor_extension(const std::filesystem::path& path) {
  const std::string extension = lower_case(path.extension().string());
  for (const char* known : {".npz", ".npy", ".safetensors", ".params", ".pb"}) {
    if (extension == known) return;
  }
  throw invalid("expected a name ending in .npz, .npy, .safetensors, .params or .pb, found '{}'",
                path);
}

void save_tensors(const std::filesystem::path& path, const TensorMap& tensors) {
  check_tensor_extension(path);
  const std::string extension = lower_case(path.extension().string());
  const bool single = extension == ".npy" || extension == ".pb";
  if (single && tensors.size() != 1) {
    throw invalid("{}: this format holds one tensor, but there are {}; use .npz or .safetensors",
                  path, tensors.size());
  }
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) throw invalid("{}: tensor '{}' is undefined", path, name);
  }
  guarded([&] {
    OutputFile file(path);
    if (extension == ".params") write_tvm_params(file, tensors);
    if (extension == ".npz") write_npz(file, tensors);
    if (extension == ".safetensors") write_safetensors(file, tensors);
    if (extension == ".pb")
      write_tensor_proto(file, tensors.begin()->first, tensors.begin()->second);
    if (extension == ".npy") {
      const NpyParts parts = npy_parts(tensors.begin()->second);
      file.write(parts.header);
      file.write(bytes_of(parts.elements));
    }
    file.commit();
  });
}

void save_tensor(const std::filesystem::path& path, const Tensor& tensor) {
  save_tensors(path, {{"", tensor}});
}

}  // namespace opscope
