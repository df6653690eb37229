// Classes that only hold results.
#pragma once

#include "casters.h"
#include "parts.h"
#include "runtime/fields.h"

namespace opscope::python {

/// A function of opscope._display.
inline nb::object display(const char* function) {
  return nb::module_::import_("opscope._display").attr(function);
}

/// With a read-only property for each member that the struct lists and `Base` does not.
template <class T, class... Base>
nb::class_<T, Base...> with_fields(nb::handle scope, const char* name, const char* doc) {
  nb::class_<T, Base...> it(scope, name, doc);
  if constexpr (ListsFields<T>) {
    T sample;
    for_each_field(sample, [&]<class Member>(const FieldName& field, const Member& member) {
      if (nb::hasattr(it, field.name.c_str())) return;
      const std::ptrdiff_t offset =
          reinterpret_cast<const char*>(&member) - reinterpret_cast<const char*>(&sample);
      it.def_prop_ro(field.name.c_str(), [offset](const T& self) -> const Member& {
        return *reinterpret_cast<const Member*>(reinterpret_cast<const char*>(&self) + offset);
      });
    });
  }
  return it;
}

template <class T, class... Base>
nb::class_<T, Base...> record(nb::handle scope, const char* name, const char* doc) {
  auto it = with_fields<T, Base...>(scope, name, doc);
  it.def("__repr__", [](nb::handle self) { return nb::str(display("describe")(self)); });
  return it;
}

/// `rows` is the member that makes its table.
template <class Report, class... Base>
nb::class_<Report, Base...> report(nb::handle scope, const char* name, const char* rows,
                                   const char* doc) {
  auto it = with_fields<Report, Base...>(scope, name, doc);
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

}  // namespace opscope::python
