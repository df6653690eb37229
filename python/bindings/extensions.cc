// Custom ops, test vectors, and TVM's functions and formats.
#include <cstring>

#include "keywords.h"
#include "records.h"
#include "runtime/dtype.h"

namespace opscope::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;

/// A node as Python sees it, which may be kept after the call that it was given to.
struct OpNode {
  std::shared_ptr<const OpNodeView*> view;
  bool replay = false;

  const OpNodeView& get() const {
    if (!*view) throw invalid("a custom op's node is valid only during its call");
    return **view;
  }
};

template <class Work>
auto with_node(const OpNodeView& view, bool replay, const Work& work) {
  const auto handle = std::make_shared<const OpNodeView*>(&view);
  const std::unique_ptr<const OpNodeView*, void (*)(const OpNodeView**)> closer(
      handle.get(), [](const OpNodeView** held) { *held = nullptr; });
  return call_back([&] { return work(OpNode{handle, replay}); });
}

/// An op that NumPy computes returns new arrays, so it gets copies and its results are copied.
void run_in_python(const std::function<nb::object(OpNode, nb::list)>& run, const OpCall& op) {
  with_node(op.node, op.replay, [&](const OpNode& node) {
    nb::list inputs;
    for (const Tensor& input : op.inputs) inputs.append(to_array(input.clone()));
    nb::object returned = run(node, inputs);
    const bool several = nb::isinstance<nb::tuple>(returned) || nb::isinstance<nb::list>(returned);
    const nb::tuple results = several ? nb::tuple(returned) : nb::make_tuple(returned);
    if (results.size() < op.outputs.size())
      throw invalid("expected {}, found {}", count_of(op.outputs.size(), "output"), results.size());
    for (std::size_t i = 0; i < op.outputs.size(); ++i) {
      Tensor result = to_tensor(results[i]);
      const Tensor& output = op.outputs[i];
      if (is_float(result.dtype()) && is_float(output.dtype()))
        result = result.cast(output.dtype());
      if (result.type() != output.type())
        throw invalid("output {}: expected {}, found {}", i, output.type(), result.type());
      std::memcpy(output.raw_data(), result.raw_data(), output.byte_size());
    }
  });
}

template <class T>
auto attribute(T (OpNodeView::*getter)(const std::string&, T) const) {
  return [getter](const OpNode& self, const std::string& name, T fallback) {
    return (self.get().*getter)(name, std::move(fallback));
  };
}

void bind_custom_ops(nb::module_& module) {
  nb::class_<OpNode>(module, "OpNode", "The node that a custom op is being asked about.")
      .def_prop_ro("name", [](const OpNode& self) { return self.get().name(); })
      .def_prop_ro(
          "input_types", [](const OpNode& self) { return self.get().input_types(); },
          nb::rv_policy::move)
      .def_ro("replay", &OpNode::replay, "The call is for timing or recomputation.")
      .def("int_attr", attribute(&OpNodeView::int_attr), "name"_a, "fallback"_a)
      .def("float_attr", attribute(&OpNodeView::float_attr), "name"_a, "fallback"_a)
      .def("string_attr", attribute(&OpNodeView::string_attr), "name"_a, "fallback"_a)
      .def("ints_attr", attribute(&OpNodeView::ints_attr), "name"_a, "fallback"_a)
      .def("floats_attr", attribute(&OpNodeView::floats_attr), "name"_a, "fallback"_a);
  module.def(
      "register_op",
      [](const std::string& name, const std::function<nb::object(OpNode, nb::list)>& run,
         const std::string& domain, const std::vector<std::string>& dtypes,
         const std::optional<std::function<std::vector<Shape>(OpNode)>>& shapes, bool effects) {
        CustomOp op{.name = name, .domain = domain, .has_side_effects = effects};
        for (const std::string& dtype : dtypes) op.output_dtypes.push_back(parse_dtype(dtype));
        if (shapes) {
          op.output_shapes = [function = *shapes](const OpNodeView& view) {
            return with_node(view, false, function);
          };
        }
        op.run = [run](const OpCall& each) { run_in_python(run, each); };
        register_op(std::move(op));
      },
      "name"_a, "run"_a, nb::kw_only(), "domain"_a = "", "output_dtypes"_a = nb::tuple(),
      "output_shapes"_a = nb::none(), "has_side_effects"_a = false,
      nb::sig(
          "def register_op(name: str, run: collections.abc.Callable[[OpNode, list[typing.Any]], "
          "object], *, domain: str = '', output_dtypes: collections.abc.Sequence[str] = (), "
          "output_shapes: collections.abc.Callable[[OpNode], collections.abc.Sequence["
          "collections.abc.Sequence[int]]] | None = None, has_side_effects: bool = False) "
          "-> None"),
      "Adds an op for models loaded from now on. `run` returns an array, or a tuple of them.");
}

OPSCOPE_KEYWORDS(spec_keywords, SpecVectorOptions, KEYWORD(only), KEYWORD(seed),
                 KEYWORD(regenerate_input), KEYWORD(regenerate_weights), KEYWORD(regenerate_biases))
OPSCOPE_KEYWORDS(arithmetic_keywords, VectorArithmetic, KEYWORD(activation_bits),
                 KEYWORD(weight_bits), KEYWORD(bias_bits), KEYWORD(per_channel), KEYWORD(rounding))

void bind_vectors(nb::module_& module) {
  auto it = record<VectorCase>(module, "VectorCase", "A case that has been written.");
  MEMBER(name), MEMBER(op), MEMBER(folder), MEMBER(output), MEMBER(warnings), MEMBER(node);
  define<const Path&, const Path&>(
      module, "write_vectors", spec_keywords(),
      [](const Path& spec, const Path& folder, const SpecVectorOptions& options) {
        return call({}, [&] { return write_vectors(spec, folder, options); });
      },
      "Writes C test vectors for each case of a JSON spec.", "spec"_a, "folder"_a);
  define<DebugExecutor&, const NameOrIndex&, const Path&, const std::string&>(
      module, "write_vectors", arithmetic_keywords(),
      [](DebugExecutor& executor, const NameOrIndex& node, const Path& folder,
         const std::string& name, const VectorArithmetic& arithmetic) {
        return call({&executor},
                    [&] { return write_vectors(executor, node, folder, {name, arithmetic}); });
      },
      "Or for one node, with its inputs in this run.", "executor"_a, "node"_a, "folder"_a,
      "name"_a = "");
  define<DebugExecutor&, const Path&>(
      module, "write_all_vectors", arithmetic_keywords(),
      [](DebugExecutor& executor, const Path& folder, const VectorArithmetic& arithmetic) {
        return call({&executor}, [&] { return write_all_vectors(executor, folder, arithmetic); });
      },
      "Writes C test vectors for each of the model's layers.", "executor"_a, "folder"_a);
}

tvm::Value tvm_value(nb::handle object) {
  if (object.is_none()) return {};
  if (nb::isinstance<nb::int_>(object) || nb::isinstance<nb::bool_>(object))
    return nb::cast<std::int64_t>(nb::int_(object));
  if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
  if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
  if (nb::isinstance<nb::bytes>(object) || nb::isinstance<nb::bytearray>(object)) {
    const nb::bytes bytes(object);
    return std::string(bytes.c_str(), bytes.size());
  }
  return to_tensor(object, Access::kInPlace);
}

void bind_tvm(nb::module_& module) {
  module.def("_tvm_to_json", tvm::to_json, "model"_a, "profile"_a)
      .def("_tvm_to_csv", tvm::to_csv, "model"_a, "profile"_a)
      .def("_tvm_as_profile", tvm::as_profile, "timing"_a)
      .def(
          "_tvm_call",
          [](DebugExecutor& executor, const std::string& name, const nb::args& objects) {
            std::vector<tvm::Value> values;
            for (const nb::handle object : objects) values.push_back(tvm_value(object));
            return std::visit(
                []<class T>(const T& value) -> nb::object {
                  if constexpr (std::is_same_v<T, std::monostate>) {
                    return nb::none();
                  } else if constexpr (std::is_same_v<T, std::string>) {
                    return nb::bytes(value.data(), value.size());
                  } else {
                    return nb::cast(value, nb::rv_policy::copy);
                  }
                },
                call({&executor}, [&] { return tvm::get_function(executor, name).call(values); }));
          },
          "executor"_a, "name"_a, "arguments"_a);
  define<DebugExecutor&, const Path&>(
      module, "_tvm_dump", capture_keywords(),
      [](DebugExecutor& executor, const Path& root, const CaptureOptions& options) {
        return call({&executor}, [&] { return tvm::dump(executor, root, options); });
      },
      "executor"_a, "root"_a);
}

}  // namespace

void bind_extensions(nb::module_& module) {
  bind_custom_ops(module);
  bind_vectors(module);
  bind_tvm(module);
}

}  // namespace opscope::python
