// Lets the host of a thread see what it is working on, and stop it: a server's worker, Python.
#pragma once

#include <string>

namespace opscope {

class Watcher {
 public:
  virtual ~Watcher() = default;

  /// Called often during any long work. An exception from it ends the work.
  virtual void poll() {}

  /// Around the work of a node or step. They nest inside If and Loop.
  virtual void enter(const std::string& /*name*/, const std::string& /*op*/) {}
  virtual void leave() {}
};

/// The calling thread's, or null.
extern constinit thread_local Watcher* current_watcher;

inline void poll_watcher() {
  if (current_watcher) current_watcher->poll();
}

/// Tells the thread's watcher, if it has one, about a stretch of work.
class Watched {
 public:
  /// `describe(watcher)` calls `enter`.
  template <class Describe>
  explicit Watched(const Describe& describe) : watcher_(current_watcher) {
    if (watcher_) describe(*watcher_);
  }
  Watched(const Watched&) = delete;
  Watched& operator=(const Watched&) = delete;
  ~Watched() {
    if (watcher_) watcher_->leave();
  }

 private:
  Watcher* watcher_;
};

}  // namespace opscope
