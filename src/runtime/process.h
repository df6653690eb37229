#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace opscope {

/// An open file, which is closed with this.
class Descriptor {
 public:
  /// Throws errno's error if `number` is negative; `action` says what failed.
  Descriptor(int number, const char* action);
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  ~Descriptor();

  int number() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

std::pair<Descriptor, Descriptor> socket_pair();

/// A program that is killed, if it still runs, when this is destroyed.
class Process {
 public:
  /// `descriptors` maps the child's to ours; it gets no others. With a group of its own, whatever
  /// it has started is killed with it.
  Process(const std::vector<std::string>& command, const std::map<int, int>& descriptors,
          bool own_group = false);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { kill(); }

  pid_t id() const { return id_; }

  /// waitpid's status, once it has ended.
  std::optional<int> status();
  int wait();

  void kill();

 private:
  pid_t id_ = 0;
  bool has_group_;
  std::optional<int> status_;
};

/// The last line of what a program wrote to standard error, after ": "; or "".
std::string last_words(std::string_view log);

}  // namespace opscope
