#include "runtimes/session.h"

#include "executor/executor_impl.h"
#include "formats/json/io.h"
#include "formats/tensor_formats.h"
#include "graph/dims.h"
#include "opscope/tensor_files.h"

namespace opscope {

Adapter& RuntimeExecutor::Impl::adapter() {
  if (!adapter_->is_alive()) adapter_ = std::make_unique<Adapter>(options);
  return *adapter_;
}

void RuntimeExecutor::Impl::set_input(const NameOrIndex& input, const Tensor& value) {
  const TensorInfo& info = model.inputs()[position_in(model.inputs(), input, "input")];
  if (!value.defined())
    throw invalid("input '{}': expected a tensor, found an undefined one", info.name);
  check_fits(info, value.type(), "input");
  inputs[info.name] = value.clone();
  results.reset();
}

void RuntimeExecutor::Impl::check_inputs() const {
  for (const TensorInfo& input : model.inputs()) {
    if (!inputs.contains(input.name))
      throw invalid("expected a value for input '{}' {}, found none", input.name, to_string(input));
  }
}

Session::Session(RuntimeExecutor::Impl& runtime, const std::vector<std::string>& tensors,
                 bool profiled)
    : runtime_(runtime), adapter_(runtime.adapter()) {
  runtime.check_inputs();
  std::map<std::string, std::string> files;
  for (const auto& [name, value] : runtime.inputs) {
    const std::filesystem::path file = folder_.path() / strf("input{}.npy", files.size());
    save_tensor(file, value);
    files[name] = file.string();
  }
  const Json reply = call("open", "loading the model",
                          {{"model", runtime.model.onnx_file().string()},
                           {"inputs", files},
                           {"tensors", tensors},
                           {"threads", runtime.options.threads},
                           {"options", runtime.options.options},
                           {"profile", profiled},
                           {"folder", folder_.path().string()}});
  about_ = {.runtime = {std::filesystem::path(runtime.options.name).filename().string(), "",
                        runtime.options.options},
            .threads = runtime.options.threads};
  within(runtime.options.name + ": describe()", [&] {
    const JsonField object(reply);
    const JsonReader io{object};
    About& it = about_;
    io("name", it.runtime.name), io("version", it.runtime.version);
    FIELD(provider), FIELD(precision), FIELD(warning), FIELD(threads), FIELD(profiles);
  });
}

Session::~Session() {
  try {
    if (adapter_.is_alive()) call("close", "unloading the model");
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): its work is done.
  }
}

Json Session::call(const char* command, std::string_view doing, Json arguments) {
  arguments["command"] = command;
  arguments["session"] = folder_.path().string();
  return adapter_.call(arguments, doing);
}

std::vector<double> Session::run(double seconds) {
  return call("run", "running the model", {{"seconds", seconds}}).get<std::vector<double>>();
}

TensorMap Session::tensors() {
  TensorMap tensors;
  for (const auto& [name, file] :
       call("tensors", "returning its tensors").get<std::map<std::string, std::string>>())
    tensors[name] = within(strf("tensor '{}'", name), [&] { return read_npy(map_own_file(file)); });
  for (const TensorInfo& output : runtime_.model.outputs()) {
    if (tensors.contains(output.name)) continue;
    throw invalid("{}: expected an array for output '{}', found {}", runtime_.options.name,
                  output.name, quoted_list(keys_of(tensors), 3));
  }
  return tensors;
}

}  // namespace opscope
