#include "kernels/checkpoints.h"

#include <algorithm>

#include "kernels/reference/reference.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

void run_save(const ReferenceCall& call) {
  Checkpoints::Named tensors;
  for (int i = 0; i < call.op.input_count(); ++i) {
    tensors.emplace_back(call.op.node->inputs[i], call.in(i).borrowed());
    if (i < call.op.output_count) call.out(i).copy(0, call.in(i), 0, call.out(i).count());
  }
  if (!call.args.replay) call.args.host->checkpoints().save(*call.op.resolved, tensors);
}

// Without `names`, by the outputs' own names if it has them all, and otherwise in order.
void run_load(const ReferenceCall& call) {
  const std::unique_ptr<FolderReader> reader =
      call.args.host->checkpoints().open(*call.op.resolved);
  const std::vector<FolderEntry>& saved = reader->manifest().tensors;
  const auto find = [&](const std::string& name) {
    return std::find_if(saved.begin(), saved.end(),
                        [&](const FolderEntry& entry) { return entry.name == name; });
  };
  const bool named = call.attrs().has("names");
  const std::vector<std::string> names =
      named ? call.attrs().texts("names") : call.op.node->outputs;
  const bool in_order = !named && saved.size() == names.size() &&
                        std::any_of(names.begin(), names.end(),
                                    [&](const auto& name) { return find(name) == saved.end(); });
  for (int i = 0; i < call.op.output_count; ++i) {
    const auto entry = in_order ? saved.begin() + i : find(names[i]);
    if (entry == saved.end()) {
      std::vector<std::string> found(saved.size());
      for (std::size_t j = 0; j < found.size(); ++j) found[j] = saved[j].name;
      throw invalid("expected '{}' in the checkpoint, found {}", names[i], quoted_list(found));
    }
    if (entry->type.dtype != call.op.outputs[i].dtype) {
      throw invalid("'{}': expected {}, found {} in the checkpoint; the attribute 'dtypes' sets it",
                    entry->name, call.op.outputs[i].dtype, entry->type.dtype);
    }
    call.args.host->set_output(i, reader->read(*entry).clone());
  }
}

}  // namespace

void add_checkpoint_references(ReferenceKernels& kernels) {
  kernels["opscope.checkpoint_save"] = run_save;
  kernels["opscope.checkpoint_load"] = run_load;
}

}  // namespace opscope
