#pragma once

#include <stdexcept>
#include <string>

namespace opscope {

enum class ErrorCode {
  kInvalidInput,  ///< A model, file, tensor or argument is wrong.
  kUnsupported,   ///< The input is valid, but opscope cannot run it.
  kDevice,        ///< A device is missing or has failed.
  kSystem,        ///< Out of memory, a full disk or the like.
  kInternal,      ///< A bug in opscope.
};

/// The only exception that the library throws. The object that threw it stays usable.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

  /// The same error, with "`place`: " in front of its message.
  Error within(const std::string& place) const { return {code_, place + ": " + what()}; }

 private:
  ErrorCode code_;
};

}  // namespace opscope
