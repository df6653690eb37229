#pragma once

#include <nanobind/nanobind.h>

// Lists a member of the class that `it` binds, read-only and under its own name.
#define MEMBER(name) it.def_ro(#name, &std::remove_reference_t<decltype(it)>::Type::name)

namespace opscope::python {

// In the order that they are called, since signatures name the classes before them.
void bind_models(nanobind::module_& module);
void bind_reports(nanobind::module_& module);
void bind_timers(nanobind::module_& module);
void bind_executors(nanobind::module_& module);
void bind_mix(nanobind::module_& module);
void bind_extensions(nanobind::module_& module);

}  // namespace opscope::python
