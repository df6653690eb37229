// Calls between Python and the library, in both directions.
#pragma once

#include "casters.h"
#include "runtime/watch.h"

namespace opscope::python {

/// For as long as it lives, the objects are claimed, and Ctrl-C ends the library's work.
class Call final : private Watcher {
 public:
  Call(std::initializer_list<const void*> objects);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() override;

  /// Keeps the Python exception being handled for `rethrow`, and throws an Error in its place,
  /// which is all that the library lets through.
  [[noreturn]] static void divert();

  /// Throws the one that was kept, if any.
  void rethrow() const;

 private:
  void poll() override;

  std::vector<const void*> objects_;
  Watcher* outer_;
  bool hooked_ = false;
  std::exception_ptr kept_;
};

/// Does the library's work without the GIL. `objects` belong to one call at a time.
template <class Work>
auto call(std::initializer_list<const void*> objects, const Work& work) {
  Call scope(objects);
  try {
    const nb::gil_scoped_release release;
    return work();
  } catch (const Error&) {
    scope.rethrow();
    throw;
  }
}

/// Does work that calls Python, from inside `call`.
template <class Work>
auto call_back(const Work& work) {
  const nb::gil_scoped_acquire acquire;
  try {
    return work();
  } catch (const nb::python_error&) {
    Call::divert();
  }
}

template <class Result, class... Args>
std::function<Result(Args...)> callback(std::function<Result(Args...)> function) {
  if (!function) return {};
  return [function](Args... args) { return call_back([&] { return function(args...); }); };
}

void translate_errors();

}  // namespace opscope::python
