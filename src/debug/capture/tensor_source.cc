#include "debug/capture/tensor_source.h"

#include <set>
#include <unordered_set>

#include "debug/capture/capture.h"
#include "formats/dumps/checkpoint_series.h"
#include "formats/tensor_formats.h"

namespace opscope {
namespace {

using Key = std::pair<std::string, std::vector<int64_t>>;

class RunningTensors final : public TensorSource {
 public:
  explicit RunningTensors(DebugImpl& executor)
      : executor_(executor), cursor_(executor, [this](const ObservedTensor& seen) { keep(seen); }) {
    for_each_output(executor.runner().graph(),
                    [&](const ResolvedGraph& graph, ValueId id, NodeId outer) {
                      names_.push_back(graph.values[id].name);
                      outer_nodes_.emplace(names_.back(), outer);
                    });
  }

  std::string description() const override {
    const ExecutorOptions& options = executor_.target().options();
    const std::string& source = executor_.model().impl().source;
    std::string text =
        options.kernels == Kernels::kReference ? "reference kernels" : options.device;
    if (precision() != DType::kFloat32) text += strf(" in about {}", precision());
    return source.empty() ? text : strf("{} on {}", source, text);
  }

  std::vector<std::string> names() const override {
    std::vector<std::string> all = names_;
    std::erase_if(all, [&](const std::string& name) { return was_skipped(name); });
    return all;
  }

  void expect(const std::vector<std::string>& names) override {
    expected_ = {names.begin(), names.end()};
  }

  Tensor take(const std::string& name, const std::vector<int64_t>& trips) override {
    const Key key{name, trips};
    const auto [first, last] = outer_nodes_.equal_range(name);
    const auto may_come = [&](const auto& entry) { return !finished_.contains(entry.second); };
    while (!waiting_.contains(key) && std::any_of(first, last, may_come) &&
           within("the reference", [&] { return cursor_.advance(); })) {
    }
    const auto found = waiting_.lower_bound(key);
    if (found == waiting_.end() || found->first != key) return {};
    return waiting_.extract(found).mapped().value();
  }

  Tensor input(const std::string& name) override {
    const auto found = executor_.graph().by_name.find(name);
    const bool is_input = found != executor_.graph().by_name.end() &&
                          executor_.graph().values[found->second].producer == kNone;
    return is_input ? executor_.runner().frame().boundary(found->second) : Tensor();
  }

  void finish() override {
    while (cursor_.advance()) {
    }
  }

  const Program* program() const override { return executor_.model().impl().program.get(); }
  bool has_fast_kernels() const override {
    return opscope::has_fast_kernels(executor_.target().options());
  }
  DType precision() const override { return precision_of(executor_.target().options()); }

 private:
  /// Whether it is in a branch that was not taken, or in a loop of no trips.
  bool was_skipped(const std::string& name) const {
    const auto [first, last] = outer_nodes_.equal_range(name);
    const auto is_over = [&](const auto& entry) { return finished_.contains(entry.second); };
    return !made_.contains(name) && std::all_of(first, last, is_over);
  }

  void keep(const ObservedTensor& seen) {
    made_.insert(seen.name());
    if (!seen.runner.parent() && !seen.node().subgraphs.empty()) finished_.insert(seen.outer);
    if (expected_.contains(seen.name())) waiting_.emplace(Key{seen.name(), seen.trips}, seen.known);
  }

  DebugImpl& executor_;
  CaptureCursor cursor_;
  std::vector<std::string> names_;
  std::multimap<std::string, NodeId> outer_nodes_;
  std::set<NodeId> finished_;  // The Ifs and Loops that have given all that they will.
  std::unordered_set<std::string> made_;
  std::unordered_set<std::string> expected_;
  std::multimap<Key, HeldValue> waiting_;
};

class MappedTensors final : public TensorSource {
 public:
  MappedTensors(TensorMap tensors, std::string description)
      : tensors_(std::move(tensors)), description_(std::move(description)) {}

  std::string description() const override { return description_; }
  std::vector<std::string> names() const override { return keys_of(tensors_); }

  Tensor take(const std::string& name, const std::vector<int64_t>& trips) override {
    release_pages(latest_.owner(), latest_.raw_data(), latest_.byte_size());
    latest_ = input(name_with_trips(name, trips));
    return latest_.defined() ? Strided::of(latest_).dense() : Tensor();
  }

  Tensor input(const std::string& name) override {
    const auto found = tensors_.find(name);
    return found == tensors_.end() ? Tensor() : found->second;
  }

 private:
  TensorMap tensors_;
  std::string description_;
  Tensor latest_;
};

class FolderTensors final : public TensorSource {
 public:
  explicit FolderTensors(const std::filesystem::path& folder)
      : folder_(folder), reader_(open_newest(folder)) {
    for (const FolderEntry& entry : reader_->manifest().tensors)
      entries_.emplace(Key{entry.name, entry.place()}, &entry);
  }

  std::string description() const override { return folder_.string(); }

  std::vector<std::string> names() const override {
    std::vector<std::string> all;
    for (const FolderEntry& entry : reader_->manifest().tensors) {
      if (std::ranges::all_of(entry.place(), std::logical_not())) all.push_back(entry.name);
    }
    return all;
  }

  Tensor take(const std::string& name, const std::vector<int64_t>& trips) override {
    const auto found = entries_.lower_bound({name, trips});
    if (found == entries_.end() || found->first != Key{name, trips}) return {};
    return reader_->read(*entries_.extract(found).mapped());
  }

  Tensor input(const std::string& name) override { return take(name, {}); }

 private:
  std::filesystem::path folder_;
  std::unique_ptr<FolderReader> reader_;
  std::multimap<Key, const FolderEntry*> entries_;
};

}  // namespace

bool has_fast_kernels(const ExecutorOptions& options) {
  return options.kernels == Kernels::kFast && options.max_isa.empty();
}

DType precision_of(const ExecutorOptions& options) {
  if (options.precision == Precision::kBf16 || options.emulate == Precision::kBf16)
    return DType::kBFloat16;
  const bool exact = options.precision == Precision::kFp32 && options.emulate == Precision::kFp32;
  return exact ? DType::kFloat32 : DType::kFloat16;  // TF32 has as many digits as float16.
}

std::unique_ptr<TensorSource> running_source(DebugImpl& executor) {
  return std::make_unique<RunningTensors>(executor);
}

std::unique_ptr<TensorSource> stored_source(TensorMap tensors, std::string description) {
  return std::make_unique<MappedTensors>(std::move(tensors), std::move(description));
}

std::unique_ptr<TensorSource> stored_source(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) return std::make_unique<FolderTensors>(path);
  return stored_source(map_tensors(path), path.string());
}

}  // namespace opscope
