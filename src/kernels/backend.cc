#include "kernels/backend.h"

#include <charconv>
#include <map>

#include "runtime/errors.h"

namespace opscope {
namespace {

Backend open_cuda(int /*index*/, const ExecutorOptions& /*options*/) {
  throw Error(ErrorCode::kDevice, "this build of opscope has no CUDA back end");
}

std::map<std::string, OpenBackend>& backends() {
  static std::map<std::string, OpenBackend> known{{"cuda", open_cuda}};
  return known;
}

}  // namespace

DeviceName DeviceName::parse(const std::string& text) {
  const std::size_t colon = std::min(text.find(':'), text.size());
  DeviceName name{lower_case(text.substr(0, colon))};
  bool valid = name.is_cpu() || backends().contains(name.kind);
  if (colon < text.size()) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, name.index);
    valid &= error == std::errc() && stop == end && name.index >= 0;
  }
  if (!valid) throw invalid("unknown device '{}'; expected cpu, cuda or cuda:N", text);
  return name;
}

void register_backend(const std::string& kind, OpenBackend open) {
  backends()[kind] = std::move(open);
}

Backend open_backend(const DeviceName& name, const ExecutorOptions& options) {
  return backends().at(name.kind)(name.index, options);
}

}  // namespace opscope
