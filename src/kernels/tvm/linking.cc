#include <fcntl.h>

#include "kernels/tvm/library.h"
#include "runtime/process.h"

namespace opscope {
namespace {

namespace fs = std::filesystem;

/// With its output in `log`.
bool succeeds(const std::vector<std::string>& words, const fs::path& log) {
  const Descriptor file(open(log.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), "open a log");
  try {
    return Process(words, {{1, file.number()}, {2, file.number()}}).wait() == 0;
  } catch (const Error&) {
    throw Error(ErrorCode::kSystem,
                strf("a tar of objects must be linked, and there is no compiler '{}'", words[0]));
  }
}

}  // namespace

Bytes link_objects(const std::map<std::string, Bytes>& members) {
  const TemporaryFolder temporary;
  const fs::path& folder = temporary.path();
  std::vector<std::string> words{"c++", "-shared", "-fPIC", "-O2", "-o", folder / "mod.so"};
  const std::size_t options = words.size();
  for (const auto& [name, content] : members) {
    const std::string extension = fs::path(name).extension().string();
    if (extension != ".o" && extension != ".c" && extension != ".cc") continue;
    words.push_back(folder /
                    strf("{}{}", words.size(), extension));  // No name comes from the archive.
    write_file(words.back(), content.view);
  }
  if (words.size() == options)
    throw invalid("expected objects to link in the archive, found {}",
                  quoted_list(keys_of(members)));
  if (!succeeds(words, folder / "log")) {
    throw invalid("its objects could not be linked (C source needs TVM's headers on CPATH): {}",
                  map_file(folder / "log").view.substr(0, 400));
  }
  return map_file(folder / "mod.so");
}

}  // namespace opscope
