#include "remote/kept.h"

#include "executor/state/roles.h"
#include "formats/model_files.h"
#include "kernels/tvm/library.h"
#include "runtime/errors.h"

namespace opscope::remote {
namespace {

namespace fs = std::filesystem;

void give_tensors(AnyExecutor& any, const Subject& subject) {
  DebugExecutor* own = std::get_if<DebugExecutor>(&any);
  if (own) {
    own->clear_replacements();
    own->reset_state();
  }
  for (const TensorFile& input : subject.inputs)
    std::visit([&](auto& each) { each.set_input(input.name, map_tensor({}, input)); }, any);
  for (const TensorFile& tensor : subject.replacements) {
    if (!own) throw unsupported("another runtime's tensors cannot be replaced");
    own->set_tensor(tensor.name, map_tensor({}, tensor));
  }
}

bool carries_state(const AnyExecutor& any) {
  const DebugExecutor* own = std::get_if<DebugExecutor>(&any);
  return own && !state_pairs(own->model(), own->options().state).empty();
}

}  // namespace

fs::path file_of(const std::string& name) {
  return name.empty() ? fs::path() : path_inside({}, name);
}

TensorMap tensors_of(const std::vector<TensorFile>& files) {
  TensorMap tensors;
  for (const TensorFile& file : files) tensors[file.name] = map_tensor({}, file);
  return tensors;
}

AnyExecutor& Kept::executor(const Subject& subject) {
  // Out of its place meanwhile, so that a failure leaves none that is half set up.
  std::unique_ptr<AnyExecutor> it = std::move(executor_);
  if (!it || subject.key() != subject_.key()) {
    it.reset();
    it = std::make_unique<AnyExecutor>(make(subject));
  } else if (subject.to_json() != subject_.to_json() || carries_state(*it)) {
    give_tensors(*it, subject);
  }
  subject_ = subject;
  executor_ = std::move(it);
  return *executor_;
}

AnyExecutor Kept::make(const Subject& subject) {
  ExecutorOptions options = subject.options;
  options.tuning = file_of(subject.tuning);
  AnyExecutor made = subject.runtime ? AnyExecutor(make_runtime(subject, *subject.runtime))
                                     : DebugExecutor(model(subject), options);
  if (!subject.weights.empty())
    std::get<DebugExecutor>(made).load_params(tensors_of(subject.weights));
  give_tensors(made, subject);
  return made;
}

Model Kept::model(const Subject& subject) {
  constexpr std::size_t kMost = 2;  // The two sides of a diff.
  const auto found =
      std::ranges::find(models_, subject.model, &std::pair<std::string, Model>::first);
  if (found != models_.end()) {
    models_.splice(models_.begin(), models_, found);
  } else {
    if (models_.size() == kMost) models_.pop_back();
    models_.emplace_front(subject.model, load(subject));
  }
  return models_.front().second;
}

// Its interpreter and its options are the client's to choose, so it is as good as native code.
RuntimeExecutor Kept::make_runtime(const Subject& subject, RuntimeOptions options) const {
  if (!allow_native_)
    throw invalid("the server uses another runtime only if it is started with --allow-native");
  if (!subject.weights.empty())
    throw unsupported("another runtime's weights cannot be replaced once it is made");
  if (options.name.ends_with(".py")) options.name = file_of(options.name).string();
  return RuntimeExecutor(file_of(subject.model), options, {.params = file_of(subject.params)});
}

Model Kept::load(const Subject& subject) const {
  const fs::path path = file_of(subject.model);
  const Bytes content = map_file(path);
  const bool is_native = !subject.lib.empty() || is_shared_object(content.view) ||
                         (subject.allow_native && is_tar(content.view));
  if (is_native && !allow_native_) {
    throw invalid(
        "{}: this needs native code, which the server runs only if it is started with "
        "--allow-native",
        path);
  }
  return Model::load(path, {.params = file_of(subject.params),
                            .allow_native = allow_native_ && subject.allow_native,
                            .lib = file_of(subject.lib)});
}

}  // namespace opscope::remote
