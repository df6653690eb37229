#include <sstream>

#include "keywords.h"
#include "records.h"

namespace opscope::python {
namespace {

using namespace nb::literals;

OPSCOPE_KEYWORDS(timer_keywords, TimerOptions, KEYWORD(skip_first), KEYWORD(window),
                 KEYWORD(synchronize), KEYWORD(nvtx), KEYWORD(device))

void bind_timer(nb::module_& module) {
  nb::class_<Timer>(module, "Timer",
                    "A `with` block takes a sample, unless an exception leaves it.")
      .def("start", &Timer::start)
      .def("stop", &Timer::stop, "Takes a sample and returns it, or NaN if the timer is off.")
      .def("cancel", &Timer::cancel)
      .def("reset", &Timer::reset)
      .def("set_enabled", &Timer::set_enabled, "enabled"_a)
      .def_prop_ro("enabled", &Timer::enabled)
      .def("summary", &Timer::summary)
      .def(
          "__enter__",
          [](Timer& self) {
            self.start();
            return &self;
          },
          nb::rv_policy::reference)
      .def(
          "__exit__",
          [](Timer& self, nb::handle type, nb::handle /*value*/, nb::handle /*traceback*/) {
            type.is_none() ? static_cast<void>(self.stop()) : self.cancel();
          },
          "type"_a.none(), "value"_a.none(), "traceback"_a.none());
}

}  // namespace

void bind_timers(nb::module_& module) {
  nb::class_<Timeline>(module, "Timeline", "Collects spans from timers and executors.")
      .def(nb::init<>())
      .def("add", &Timeline::add, "span"_a)
      .def_prop_ro("spans", &Timeline::spans, nb::rv_policy::move)
      .def("to_trace", &Timeline::to_trace, "JSON that Perfetto opens.");
  record<TimerSummary>(module, "TimerSummary", "One timer's samples.");
  report<TimerReport>(module, "TimerReport", "timers", "The largest total first.");
  bind_timer(module);

  nb::class_<Timers> it(module, "Timers", "Named timers for the code around a model.");
  define<Timers*>(it, "__init__", timer_keywords(),
                  [](Timers* self, const TimerOptions& options) { new (self) Timers(options); });
  define<Timers&, std::string_view>(
      it, "timer", timer_keywords(),
      [](Timers& self, std::string_view name, const TimerOptions& options) {
        return &self.timer(name, options);
      },
      "A timer with options of its own.", nb::rv_policy::reference_internal, "name"_a);
  it.def("__getitem__", &Timers::operator[], nb::rv_policy::reference_internal, "name"_a)
      .def("set_enabled", &Timers::set_enabled, "enabled"_a)
      .def("record_into", &Timers::record_into, "timeline"_a.none(), nb::keep_alive<1, 2>())
      .def("summary", &Timers::summary)
      .def(
          "report",
          [](const Timers& self, nb::handle file) {
            std::ostringstream text;
            call({}, [&] { self.report(text); });
            nb::module_::import_("builtins")
                .attr("print")(text.str(), "end"_a = "", "file"_a = file);
          },
          "file"_a = nb::none(), "Prints the summary, unless quiet, and gives it to each hook.")
      .def("set_quiet", &Timers::set_quiet, "quiet"_a)
      .def(
          "add_hook",
          [](Timers& self, const std::function<void(TimerReport)>& hook) {
            self.add_hook(callback(hook));
          },
          "after_report"_a)
      .def("reset", &Timers::reset);
}

}  // namespace opscope::python
