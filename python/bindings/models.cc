// Models and tensor files.
#include "debug/profiling/modules.h"
#include "executor/model_impl.h"
#include "executor/tvm_loading.h"
#include "keywords.h"
#include "records.h"

namespace opscope::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;
using Supplier = std::optional<nb::typed<nb::callable, std::optional<Tensor>(std::string)>>;

LoadOptions load_options(const std::optional<Path>& params, bool allow_native,
                         const std::optional<Path>& lib, const Supplier& weights) {
  LoadOptions options{params.value_or(""), {}, allow_native, lib.value_or("")};
  if (!weights) return options;
  options.weights = [&supply = *weights](const std::string& name) {
    return call_back([&] {
      const nb::object given = supply(name);
      return given.is_none() ? Tensor() : to_tensor(given);
    });
  };
  return options;
}

template <class Source, class Load>
void define_loader(nb::class_<Model>& it, const char* name, const char* source_name, Load load,
                   const char* doc) {
  it.def_static(
      name,
      [load](const Source& source, const std::optional<Path>& params, bool allow_native,
             const std::optional<Path>& lib, const Supplier& weights) {
        const LoadOptions options = load_options(params, allow_native, lib, weights);
        return load(source, options);
      },
      nb::arg(source_name), nb::kw_only(), "params"_a = nb::none(), "allow_native"_a = false,
      "lib"_a = nb::none(), "weights"_a = nb::none(), doc);
}

void bind_descriptions(nb::module_& module) {
  {
    auto it = record<TensorType>(module, "TensorType", "A dtype and a shape.");
    MEMBER(dtype), MEMBER(shape);
  }
  {
    auto it = record<Dim>(module, "Dim", "A size (-1 unless fixed), a symbol, or neither.");
    MEMBER(size), MEMBER(symbol);
  }
  {
    nb::class_<TensorInfo> it(module, "TensorInfo", "What is known before any input is given.");
    MEMBER(name), MEMBER(dtype), MEMBER(shape);
    it.def("__repr__",
           [](const TensorInfo& self) { return strf("<'{}' {}>", self.name, to_string(self)); });
  }
  auto it = record<NodeInfo>(module, "NodeInfo", "A node, under a name that is unique.");
  MEMBER(name), MEMBER(op), MEMBER(domain), MEMBER(inputs), MEMBER(outputs), MEMBER(index);
}

void bind_model(nb::module_& module) {
  nb::class_<Model> it(module, "Model", "A checked graph and its weights. Threads may share it.");
  define_loader<Path>(
      it, "load", "path",
      [](const Path& path, const LoadOptions& options) {
        return call({}, [&] { return Model::load(path, options); });
      },
      "Reads graph JSON, ONNX or a TVM model, telling which from the content.");
  const auto parse = [](std::string_view content, const LoadOptions& options) {
    return call({}, [&] { return Model::parse(content, options); });
  };
  define_loader<std::string>(it, "parse", "content", parse, "The same from memory.");
  define_loader<nb::bytes>(
      it, "parse", "content",
      [parse](const nb::bytes& content, const LoadOptions& options) {
        return parse({content.c_str(), content.size()}, options);
      },
      "");
  it.def(
        "save", [](const Model& self, const Path& path) { call({}, [&] { self.save(path); }); },
        "path"_a, "Writes ONNX if the name ends in .onnx, and otherwise graph JSON.")
      .def_prop_ro("inputs", &Model::inputs)
      .def_prop_ro("outputs", &Model::outputs)
      .def_prop_ro("weights", &Model::weights, nb::rv_policy::move)
      .def_prop_ro("nodes", &Model::nodes, nb::rv_policy::move)
      .def("_modules", [](const Model& self) { return modules_of(self.impl().graph()); });
  module.def(
      "_weight_files",
      [](const Path& model) { return guarded([&] { return weight_files(model); }); }, "model"_a);
  define<const Model&, const TensorMap&>(
      module, "generate_inputs", generate_keywords(),
      [](const Model& model, const TensorMap& given, const GenerateOptions& options) {
        return call({}, [&] { return generate_inputs(model, given, options); });
      },
      "Makes a valid value for each input that `given` lacks.", "model"_a, "given"_a = nb::dict());
}

void bind_tensor_files(nb::module_& module) {
  module
      .def(
          "load_tensor",
          [](const Path& path) { return call({}, [&] { return load_tensor(path); }); }, "path"_a,
          "Reads a file that holds exactly one tensor.")
      .def(
          "load_tensors",
          [](const Path& path) { return call({}, [&] { return load_tensors(path); }); }, "path"_a,
          "Reads a .npy, .npz, .safetensors, .params or .pb file.")
      .def(
          "load_checkpoint",
          [](const Path& folder) { return call({}, [&] { return load_checkpoint(folder); }); },
          "folder"_a, "The tensors of a dump or a checkpoint, with their checksums verified.")
      .def(
          "save_tensor",
          [](const Path& path, const Tensor& tensor) {
            call({}, [&] { save_tensor(path, tensor); });
          },
          "path"_a, "tensor"_a)
      .def(
          "save_tensors",
          [](const Path& path, const TensorMap& tensors) {
            call({}, [&] { save_tensors(path, tensors); });
          },
          "path"_a, "tensors"_a, "The extension chooses the format.");
}

}  // namespace

void bind_models(nb::module_& module) {
  bind_descriptions(module);
  bind_model(module);
  bind_tensor_files(module);
}

}  // namespace opscope::python
