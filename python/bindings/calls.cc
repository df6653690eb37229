// Python only notes a signal, and acts on it with the GIL. Taking that now and then would disturb
// a measurement, so our own handler stands in front of Python's for the length of a call.
#include "calls.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <set>

#include "runtime/threads.h"

namespace opscope::python {
namespace {

std::atomic<bool> interrupted = false;
struct sigaction pythons_action;

void note_interrupt(int signal) {
  pythons_action.sa_handler(signal);
  interrupted = true;
}

bool is_main_thread() {
  static thread_local const bool is_main = thread_id() == getpid();
  return is_main;
}

/// Guarded by the GIL.
std::set<const void*>& claimed() {
  static auto* const objects = new std::set<const void*>;
  return *objects;
}

}  // namespace

Call::Call(std::initializer_list<const void*> objects)
    : objects_(objects), outer_(current_watcher) {
  for (const void* object : objects) {
    if (!claimed().contains(object)) continue;
    throw invalid("this executor is in the middle of another call; expected one at a time");
  }
  claimed().insert(objects);
  current_watcher = this;
  if (outer_ || !is_main_thread()) return;
  sigaction(SIGINT, nullptr, &pythons_action);
  hooked_ = (pythons_action.sa_flags & SA_SIGINFO) == 0 && pythons_action.sa_handler != SIG_DFL &&
            pythons_action.sa_handler != SIG_IGN && pythons_action.sa_handler != note_interrupt;
  if (!hooked_) return;
  struct sigaction ours = pythons_action;
  ours.sa_handler = note_interrupt;
  sigaction(SIGINT, &ours, nullptr);
  interrupted = PyOS_InterruptOccurred() != 0 && PyErr_SetInterruptEx(SIGINT) == 0;
}

Call::~Call() {
  for (const void* object : objects_) claimed().erase(object);
  current_watcher = outer_;
  if (!hooked_) return;
  struct sigaction found{};
  sigaction(SIGINT, &pythons_action, &found);
  if (found.sa_handler != note_interrupt) sigaction(SIGINT, &found, nullptr);  // A callback's.
}

void Call::poll() {
  if (!interrupted.load(std::memory_order_relaxed) || !is_main_thread()) return;
  interrupted = false;
  call_back([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

void Call::divert() {
  if (!current_watcher) throw;
  static_cast<Call*>(current_watcher)->kept_ = std::current_exception();
  throw Error(ErrorCode::kSystem, "a Python exception");
}

void Call::rethrow() const {
  if (kept_) std::rethrow_exception(kept_);
}

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      constexpr std::array kClasses{"InvalidInputError", "UnsupportedError", "DeviceError",
                                    "SystemFailureError", "InternalError"};
      const auto index = std::min(static_cast<std::size_t>(error.code()), kClasses.size() - 1);
      const nb::object type = nb::module_::import_("opscope._errors").attr(kClasses[index]);
      const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
      PyErr_SetObject(type.ptr(), message.ptr());
    }
  });
}

}  // namespace opscope::python
