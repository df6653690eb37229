#pragma once

#include <string_view>

#include "opscope/error.h"
#include "runtime/text.h"

namespace opscope {

template <class... Args>
Error invalid(std::string_view format, const Args&... args) {
  return {ErrorCode::kInvalidInput, strf(format, args...)};
}

template <class... Args>
Error unsupported(std::string_view format, const Args&... args) {
  return {ErrorCode::kUnsupported, strf(format, args...)};
}

template <class... Args>
Error internal_error(std::string_view format, const Args&... args) {
  return {ErrorCode::kInternal, "internal error: " + strf(format, args...)};
}

/// "cannot `action` 'path': reason", for an errno. A wrong path is bad input; a full disk is not.
Error file_error(std::string_view action, const std::filesystem::path& path, int error_number);

/// Throws unless the value of this option is a finite number of 0 or more.
void check_not_negative(std::string_view option, double value);

/// The exception being handled, as an Error.
Error current_error();

/// Calls `work`, and lets only Errors out of it. Public functions go through this.
template <class Work>
decltype(auto) guarded(Work&& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::exception&) {
    throw current_error();
  }
}

/// Calls `work`, and puts `place` in front of the message of any error.
template <class Work>
decltype(auto) within(const std::string& place, Work&& work) {
  try {
    return work();
  } catch (const std::exception&) {
    throw current_error().within(place);
  }
}

}  // namespace opscope
