// Classes that only hold results.
#pragma once

#include "casters.h"
#include "parts.h"

namespace opscope::python {

/// A function of opscope._display.
inline nb::object display(const char* function) {
  return nb::module_::import_("opscope._display").attr(function);
}

template <class T, class... Base>
nb::class_<T, Base...> record(nb::handle scope, const char* name, const char* doc) {
  nb::class_<T, Base...> it(scope, name, doc);
  it.def("__repr__", [](nb::handle self) { return nb::str(display("describe")(self)); });
  return it;
}

/// `rows` is the member that makes its table.
template <class Report, class... Base>
nb::class_<Report, Base...> report(nb::handle scope, const char* name, const char* rows,
                                   const char* doc) {
  nb::class_<Report, Base...> it(scope, name, doc);
  it.def(
        "to_table",
        [](const Report& self, int width, int max_rows) {
          return self.to_table({width, max_rows});
        },
        nb::arg("width") = TableOptions().width, nb::arg("max_rows") = 0)
      .def("to_json", &Report::to_json)
      .def("to_csv", &Report::to_csv)
      .def_static("from_json", &Report::from_json, nb::arg("text"))
      .def(
          "to_pandas", [rows](nb::handle self) { return display("frame")(self, rows); },
          nb::sig("def to_pandas(self) -> pandas.DataFrame"))
      .def("__str__", [](const Report& self) { return self.to_table(); })
      .def("__repr__", [](const Report& self) { return self.to_table({.max_rows = 25}); })
      .def("_repr_html_", [](nb::handle self) { return nb::str(display("as_html")(self)); })
      .def("__getstate__", &Report::to_json)
      .def("__setstate__", [](Report& self, std::string_view text) {
        new (&self) Report(Report::from_json(text));
      });
  if constexpr (requires { &Report::to_html; }) it.def("to_html", &Report::to_html);
  return it;
}

template <class Class>
void add_statistics(Class& it) {
  MEMBER(count), MEMBER(median_us), MEMBER(ci95_us), MEMBER(mean_us), MEMBER(min_us);
  MEMBER(max_us), MEMBER(variance_us2), MEMBER(p90_us), MEMBER(outliers);
  MEMBER(trimmed_mean_us), MEMBER(trimmed_variance_us2);
}

}  // namespace opscope::python
