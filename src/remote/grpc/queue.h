#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>

#include "runtime/errors.h"

namespace opscope::remote {

/// How often a job that waits or runs reports to its client.
inline constexpr std::chrono::milliseconds kHeartbeat{200};

/// Jobs take turns in the order that they came.
class Queue {
 public:
  explicit Queue(int most_waiting) : most_waiting_(most_waiting) {}

  /// A place in the queue, until it is destroyed.
  class Ticket {
   public:
    explicit Ticket(Queue& queue) : queue_(queue) {
      const std::lock_guard lock(queue.mutex_);
      if (std::ssize(queue.line_) > queue.most_waiting_) {
        throw Error(ErrorCode::kSystem,
                    strf("the server is busy: one job is running, and its queue of {} is full",
                         queue.most_waiting_));
      }
      queue.line_.push_back(this);
    }
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket() {
      const std::lock_guard lock(queue_.mutex_);
      queue_.line_.remove(this);
      queue_.moved_.notify_all();
    }

    /// Waits for a heartbeat at most.
    bool is_first() const {
      std::unique_lock lock(queue_.mutex_);
      return queue_.moved_.wait_for(lock, kHeartbeat, [&] { return queue_.line_.front() == this; });
    }

   private:
    Queue& queue_;
  };

 private:
  int most_waiting_;
  std::mutex mutex_;
  std::condition_variable moved_;
  std::list<const Ticket*> line_;
};

}  // namespace opscope::remote
