#include "calls.h"
#include "parts.h"
#include "runtime/limits.h"

// NOLINTNEXTLINE(readability-identifier-naming,performance-unnecessary-value-param)
NB_MODULE(_core, module) {
  namespace python = opscope::python;
  nb::set_leak_warnings(false);  // A registered op lives as long as the process.
  python::translate_errors();
  module.def("version", opscope::version);
  module.def("set_log_level", opscope::set_log_level, nb::arg("level"),
             "What is logged to standard error: debug, info, warn (the default), error or off.");
  module.def(
      "limits",
      [] {
        nb::typed<nb::dict, std::string, std::int64_t> all;
        for (const auto& [name, member] : opscope::kLimitNames)
          all[name] = opscope::limits().*member;
        return all;
      },
      "What is refused as too large.");
  module.def(
      "set_limits",
      [](const nb::kwargs& given) {
        opscope::set_limits(
            opscope::with_limits(nb::cast<std::map<std::string, std::int64_t>>(given)));
      },
      nb::sig("def set_limits(**limits: int) -> None"),
      "Changes some of them, for the whole process.");
  python::bind_models(module);
  python::bind_reports(module);
  python::bind_timers(module);
  python::bind_executors(module);
  python::bind_mix(module);
  python::bind_extensions(module);
}
