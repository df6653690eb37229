#include "runtime/errors.h"

#include <cerrno>
#include <cmath>
#include <new>
#include <system_error>

namespace opscope {

Error file_error(std::string_view action, const std::filesystem::path& path, int error_number) {
  ErrorCode code = ErrorCode::kSystem;
  for (const int wrong_path :
       {ENOENT, ENOTDIR, EISDIR, EACCES, EPERM, EEXIST, ELOOP, ENAMETOOLONG, EROFS}) {
    if (error_number == wrong_path) code = ErrorCode::kInvalidInput;
  }
  return {code,
          strf("cannot {} '{}': {}", action, path, std::generic_category().message(error_number))};
}

void check_not_negative(std::string_view option, double value) {
  if (value >= 0 && std::isfinite(value)) return;
  throw invalid("{}: expected 0 or more, found {}", option, value);
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorCode::kSystem, "out of memory"};
  } catch (const std::filesystem::filesystem_error& error) {
    return file_error("use", error.path1(), error.code().value());
  } catch (const std::exception& error) {
    return {ErrorCode::kInternal, error.what()};
  } catch (...) {
    return {ErrorCode::kInternal, "an exception of unknown type"};
  }
}

}  // namespace opscope
