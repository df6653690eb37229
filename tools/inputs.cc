// The options -i, --shape, --dim, --seed and --save-inputs.
#include <algorithm>

#include "command.h"
#include "executor/fitting.h"
#include "executor/input_tools.h"
#include "executor/outline.h"
#include "formats/tensor_formats.h"
#include "graph/dims.h"
#include "graph/sequences.h"
#include "literal.h"
#include "runtime/files.h"
#include "terminal.h"

namespace opscope::command {
namespace {

/// A model's inputs, by name.
class DeclaredInputs {
 public:
  explicit DeclaredInputs(const std::vector<TensorInfo>& inputs) {
    for (const TensorInfo& input : inputs) {
      names_.push_back(input.name);
      by_name_.emplace(input.name, &input);
    }
  }

  const std::vector<std::string>& names() const { return names_; }
  bool is_sequence(const std::string& name) const { return by_name_.contains(shapes_name(name)); }

  const TensorInfo* find(const std::string& name) const {
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : found->second;
  }

 private:
  std::vector<std::string> names_;
  std::map<std::string, const TensorInfo*> by_name_;
};

std::int64_t parse_size(std::string_view text) {
  if (const auto size = number_in<std::int64_t>(text); size && *size >= 0) return *size;
  throw invalid("expected a size, found '{}'", text);
}

/// Calls `take(name, value)` for each NAME=VALUE.
template <class Take>
void for_each_setting(const std::vector<std::string>& settings, const char* flag,
                      const char* example, const Take& take) {
  for (const std::string& setting : settings) {
    within(strf("{} {}", flag, setting), [&] {
      const std::size_t equals = setting.rfind('=');
      if (equals == std::string::npos) throw invalid("expected the form {}", example);
      if (!take(setting.substr(0, equals), setting.substr(equals + 1))) {
        throw invalid("expected this name once, found it twice");
      }
    });
  }
}

/// A file's tensors as NAME.0, NAME.1 and so on, with "arr_9" before "arr_10".
TensorMap as_sequence(const std::string& name, const TensorMap& tensors) {
  if (tensors.contains(name) && tensors.contains(shapes_name(name)))  // As --save-inputs has it.
    return {*tensors.find(name), *tensors.find(shapes_name(name))};
  std::vector<std::string> keys = keys_of(tensors);
  std::stable_sort(keys.begin(), keys.end(),
                   [](const auto& a, const auto& b) { return a.size() < b.size(); });
  TensorMap members;
  for (const std::string& key : keys)
    members[strf("{}.{}", name, members.size())] = tensors.at(key);
  return members;
}

/// Gathers the tensors NAME.0, NAME.1 and so on of each input that is a sequence.
class SequenceInputs {
 public:
  explicit SequenceInputs(const DeclaredInputs& inputs) : inputs_(inputs) {}

  /// So far an empty one.
  void expect(const std::string& name) {
    if (inputs_.is_sequence(name)) members_[name];
  }

  /// False if the tensor is no member of a sequence.
  bool take(const std::string& name, const Tensor& tensor) {
    const std::size_t dot = name.rfind('.');
    const std::string sequence = name.substr(0, dot);
    if (dot == std::string::npos || inputs_.find(name) || !inputs_.is_sequence(sequence))
      return false;
    const TensorInfo declared{name, inputs_.find(sequence)->dtype};
    const Tensor member = fitted(tensor, declared, notice);
    check_fits(declared, member.type(), "input");
    if (members_[sequence].emplace(parse_size(name.substr(dot + 1)), member).second) return true;
    throw invalid("input '{}' is given twice; expected it once", name);
  }

  /// The two tensors of each.
  TensorMap packed() const {
    TensorMap tensors;
    for (const auto& [name, members] : members_) {
      std::vector<Tensor> list;
      for (const auto& [index, member] : members) {
        if (index != std::ssize(list))
          throw invalid("expected input '{}.{}' before '{}.{}'", name, list.size(), name, index);
        list.push_back(member);
      }
      const Sequence sequence = Sequence::of(inputs_.find(name)->dtype, list);
      tensors[name] = sequence.elements();
      tensors[shapes_name(name)] = sequence.shapes();
    }
    return tensors;
  }

 private:
  const DeclaredInputs& inputs_;
  std::map<std::string, std::map<std::int64_t, Tensor>> members_;
};

/// The tensors that one -i gives, under the names that they are for.
TensorMap read_named(const DeclaredInputs& inputs, const std::string& option,
                     const MediaOptions& media, std::string& path) {
  const std::size_t equals = option.find('=');
  const bool named = equals != std::string::npos && !std::filesystem::exists(option);
  path = named ? option.substr(equals + 1) : option;
  const auto sole_input = [&]() -> const TensorInfo& {
    if (!named && inputs.names().size() != 1)
      throw invalid("expected -i NAME={} with one of {}", path, quoted_list(inputs.names()));
    const std::string name = named ? option.substr(0, equals) : inputs.names()[0];
    if (const TensorInfo* input = inputs.find(name)) return *input;
    throw invalid("expected one of the model's inputs ({}), found '{}'",
                  quoted_list(inputs.names()), name);
  };
  if (named && !std::filesystem::exists(path) && inputs.find(option.substr(0, equals))) {
    const Tensor literal =
        within("-i " + option, [&] { return parse_literal(path, sole_input()); });
    if (literal.defined()) {
      path = "-i " + option;
      return {{sole_input().name, literal}};
    }
  }
  if (std::filesystem::is_regular_file(path)) {
    if (const Bytes file = map_file(path); is_media(file.view)) {
      return within(path, [&] {
        return TensorMap{{sole_input().name, read_media(file.view, sole_input(), media)}};
      });
    }
  }
  TensorMap tensors = load_tensors(path, inputs.names());
  if (tensors.empty() && inputs.names().empty()) return {};
  if (tensors.empty() && !(named && inputs.is_sequence(option.substr(0, equals))))
    throw invalid("{}: expected tensors, found none", path);
  if (named) {
    const std::string name = option.substr(0, equals);
    if (inputs.is_sequence(name)) return as_sequence(name, tensors);
    if (tensors.size() == 1 || tensors.contains(name)) {
      return {{name, tensors.size() == 1 ? tensors.begin()->second : tensors[name]}};
    }
    throw invalid("{}: expected one tensor or '{}', found {}", path, name,
                  quoted_list(keys_of(tensors)));
  }
  const std::string& first = tensors.begin()->first;
  if (tensors.size() > 1 || (!first.empty() && first != "arr_0") || inputs.find(first))
    return tensors;
  if (inputs.names().size() == 1) return {{inputs.names()[0], tensors.begin()->second}};
  throw invalid("{}: its tensor has no name; expected -i NAME={} with one of {}", path, path,
                quoted_list(inputs.names()));
}

template <class Executor, class Generate>
void set_inputs(const Setup& setup, Executor& executor, const Generate& generate) {
  const GenerateOptions options = setup.generate_options();
  const DeclaredInputs declared(executor.inputs());
  TensorMap values;
  const auto give = [&](const std::string& name, const Tensor& given) {
    const TensorInfo* input = declared.find(name);
    const Tensor tensor = input ? fitted(given, *input, notice) : given;
    executor.set_input(name, tensor);
    if (input && !values.emplace(name, tensor).second)
      throw invalid("input '{}' is given twice; expected it once", name);
  };
  SequenceInputs sequences(declared);
  for (const std::string& option : setup.inputs) {
    std::string path;
    const TensorMap tensors = read_named(declared, option, setup.media, path);
    if (tensors.empty()) sequences.expect(option.substr(0, option.find('=')));
    for (const auto& entry : tensors) {
      within(path, [&] {
        if (!sequences.take(entry.first, entry.second)) give(entry.first, entry.second);
      });
    }
  }
  for (const auto& [name, tensor] : sequences.packed()) give(name, tensor);
  if (!setup.data.empty()) return;  // The samples have the others.
  const TensorMap generated = within(setup.model, [&] { return generate(values, options); });
  std::vector<std::string> described;
  for (const auto& [name, tensor] : generated) {
    if constexpr (kIsLocal<Executor>) {
      setup.only_plans ? executor.set_input_zero_copy(name, tensor)
                       : executor.set_input(name, tensor);
    } else {
      executor.set_input(name, tensor);
    }
    values[name] = tensor;
    if constexpr (kIsLocal<Executor>) {
      if (is_own_state(executor.model(), name)) continue;
    }
    described.push_back(strf("'{}' {}", name, tensor.type()));
  }
  // A decoder has a cache for each layer, so the others come first, and only a few of those.
  constexpr std::size_t kMostShown = 5;
  std::ranges::stable_partition(described,
                                [](const std::string& text) { return !text.starts_with("'past"); });
  if (described.size() > kMostShown + 1) {
    described[kMostShown] = strf("and {} more", described.size() - kMostShown);
    described.resize(kMostShown + 1);
  }
  if (!described.empty())
    notice(strf("generated input {} (seed {})", join(described, ", "), options.seed));
  if (!generated.empty()) setup.seed_used = options.seed;
  if (!setup.save_inputs.empty()) save_tensors(setup.save_inputs, values);
}

void expect_no_server_options(const RemoteOptions& remote) {
  if (!remote.token.empty() || !remote.tls_ca.empty() || remote.deadline_s > 0)
    throw invalid("--token-file, --tls-ca and --job-deadline are for a server; expected --remote");
}

/// For an executor that generates them itself, at some cost.
template <class Executor>
Executor with_inputs(const Setup& setup, Executor executor) {
  set_inputs(setup, executor, [&](const TensorMap& given, const GenerateOptions& options) {
    const bool whole =
        given.size() == executor.inputs().size() && setup.shapes.empty() && setup.dims.empty();
    return whole ? TensorMap() : executor.generate_inputs(given, options);
  });
  return executor;
}

}  // namespace

GenerateOptions Setup::generate_options() const {
  GenerateOptions options{.seed = seed.value_or(0), .state = executor.state, .decodes = decode > 0};
  for_each_setting(shapes, "--shape", "NAME=1x3x224x224",
                   [&](const std::string& name, const std::string& sizes) {
                     return options.shapes.emplace(name, parse_shape(sizes)).second;
                   });
  for_each_setting(dims, "--dim", "batch=4", [&](const std::string& name, const std::string& size) {
    return options.dims.emplace(name, parse_size(size)).second;
  });
  return options;
}

TensorMap Setup::given_inputs(const Model& loaded) const {
  struct Collector {
    const Model& model;
    TensorMap given;

    const std::vector<TensorInfo>& inputs() const { return model.inputs(); }
    void set_input(const std::string& name, const Tensor& value) {
      check_fits(inputs()[input_index(model, name)], value.type(), "input");
      given[name] = value;
    }
  } collector{loaded, {}};
  set_inputs(*this, collector, [](const auto&...) { return TensorMap(); });
  return collector.given;
}

DebugExecutor Setup::prepare(const Model& loaded) const {
  expect_no_server_options(remote);
  other_runtime();
  DebugExecutor prepared(loaded, executor);
  set_inputs(*this, prepared, [&](const TensorMap& given, const GenerateOptions& options) {
    return (only_plans ? inputs_for_planning : generate_inputs)(loaded, given, options);
  });
  return prepared;
}

RemoteExecutor Setup::prepare_remote() const {
  RemoteOptions there = remote;
  there.runtime = other_runtime();
  return with_inputs(*this, RemoteExecutor(server, model, executor, load, there));
}

RuntimeExecutor Setup::prepare_runtime() const {
  expect_no_server_options(remote);
  return with_inputs(*this, RuntimeExecutor(model, other_runtime().value_or(runtime), load));
}

}  // namespace opscope::command
