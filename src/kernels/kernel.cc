#include "kernels/kernel.h"

#include <set>

namespace opscope {

std::optional<std::string> not_plain_float(const KernelRequest& request) {
  if (request.dtype(0) != DType::kFloat32) return strf("needs float32, got {}", request.dtype(0));
  bool empty = element_count(request.output_shape()) == 0;
  for (const Operand& input : request.inputs) empty |= element_count(input.shape) == 0;
  if (empty) return "a tensor is empty";
  return std::nullopt;
}

void KernelRegistry::add(std::string_view ops, const std::string& name, const Prepare& prepare) {
  for (const std::string_view op : split(ops, ' ')) {
    entries_[std::string(op)].push_back({name, prepare});
  }
}

const std::vector<KernelRegistry::Entry>& KernelRegistry::find(const std::string& op) const {
  static const std::vector<Entry> none;
  const auto found = entries_.find(op);
  return found == entries_.end() ? none : found->second;
}

std::vector<std::string> KernelRegistry::rivals() const {
  std::set<std::string> names;
  for (const auto& op : entries_) {
    for (const Entry& entry : op.second) {
      if (op.second.size() > 1) names.insert(entry.name);
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace opscope
