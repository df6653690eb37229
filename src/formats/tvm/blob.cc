#include "formats/tvm/blob.h"

namespace opscope {
namespace {

void read_factory(TvmReader& reader, TvmBlob& blob) {
  if (!blob.graph.empty()) throw unsupported("expected one graph, found several");
  blob.graph = reader.text();
  const std::uint64_t count = reader.number();
  const std::vector<std::string> names = reader.texts();
  if (count != names.size())
    throw invalid("expected the names of {}, found {}", count_of(count, "weight"), names.size());
  blob.weights = reader.tensors(names);
  reader.text();  // The module's name.
}

void read_constants(TvmReader& reader) {
  reader.texts();
  reader.list([&] { return reader.tensor(); });
  const std::vector<std::string> functions = reader.texts();
  reader.list([&] { return reader.texts(); });
  if (functions.empty()) return;
  throw unsupported(
      "{} came from an external code generator, whose constants need TVM's own runtime",
      quoted_list(functions, 3));
}

void read_cuda(TvmReader& reader, TvmBlob& blob) {
  const std::string_view format = reader.text();
  if (format != "ptx" && format != "cubin")
    throw unsupported("expected ptx or cubin, found '{}'", format);
  std::vector<TvmKernel> kernels = reader.list([&] {
    TvmKernel kernel{std::string(reader.text()), {}, {}, {}};
    reader.text();
    kernel.parameters = reader.list([&] { return reader.number<TvmType>(); });
    kernel.launch_tags = reader.texts();
    return kernel;
  });
  const std::string_view code = reader.text();
  for (TvmKernel& kernel : kernels) {
    kernel.code = code;
    blob.kernels.emplace(kernel.name, kernel);
  }
}

}  // namespace

// Every function of a model has a name of its own, so the tree of imports need not be followed.
TvmBlob read_tvm_blob(const Bytes& content) {
  TvmReader reader(content.part(TvmReader(content).text()));
  TvmBlob blob;
  for (std::uint64_t count = reader.number(); count > 0; --count) {
    const std::string key(reader.text());
    within(strf("module '{}'", key.substr(0, 80)), [&] {
      if (key == "GraphExecutorFactory" || key == "GraphRuntimeFactory")
        return read_factory(reader, blob);
      if (key == "const_loader" || key == "metadata") return read_constants(reader);
      if (key == "cuda") return read_cuda(reader, blob);
      if (key == "_lib") return;
      if (key != "_import_tree")
        throw unsupported("expected host code or CUDA; this kind needs TVM's own runtime");
      for (int i = 0; i < 2; ++i) reader.list([&] { return reader.number(); });
    });
  }
  return blob;
}

}  // namespace opscope
