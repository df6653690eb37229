#include "keywords.h"
#include "parts.h"

namespace opscope::python {

void bind_mix(nb::module_& module) {
  using Given = const std::optional<std::filesystem::path>&;
  using Text = const std::string&;
  using Runtime = const std::optional<RuntimeOptions>&;
  using Path = const std::filesystem::path&;
  define<const Model&, Path, Path, double, Given, const TensorMap&, const std::optional<Progress>&,
         Runtime, Text, Text, Given>(
      module, "mix", executor_keywords(),
      [](const Model& original, Path to, Path data, double min_sqnr_db, Given output,
         const TensorMap& inputs, const std::optional<Progress>& progress, Runtime runtime,
         Text server, Text token, Given tls_ca, const ExecutorOptions& executor) {
        const MixOptions options{to.string(),
                                 data,
                                 min_sqnr_db,
                                 output.value_or(""),
                                 inputs,
                                 executor,
                                 member_from<Progress>(progress),
                                 runtime,
                                 server,
                                 {token, tls_ca.value_or("")}};
        return call({}, [&] { return mix(original, options); });
      },
      "Restores layers of a low precision to float32 until every output reaches an SQNR.",
      "original"_a, "to"_a, "data"_a, "min_sqnr_db"_a = MixOptions().min_sqnr_db,
      "output"_a = nb::none(), nb::kw_only(), "inputs"_a = nb::dict(), "progress"_a = nb::none(),
      "runtime"_a = nb::none(), "server"_a = "", "token"_a = "", "tls_ca"_a = nb::none());
}

}  // namespace opscope::python
