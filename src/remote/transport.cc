#include "remote/transport.h"

#include <arpa/inet.h>
#include <dlfcn.h>

#include <algorithm>

#include "kernels/backend.h"
#include "runtime/errors.h"

namespace opscope::remote {

HostPort HostPort::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  HostPort parsed{lower_case(text.substr(0, colon)), -1};
  if (colon != std::string_view::npos)
    parsed.port = number_in<int>(text.substr(colon + 1)).value_or(-1);
  const std::string& host = parsed.host;
  const bool plain =
      host.starts_with('[')
          ? host.find_first_not_of("0123456789abcdef:.", 1) + 1 == host.size() && host.back() == ']'
          : host.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") == std::string::npos;
  if (host.empty() || !plain || parsed.port < 0 || parsed.port > UINT16_MAX)
    throw invalid("expected HOST:PORT, such as 127.0.0.1:7460 or [::1]:7460, found '{}'", text);
  return parsed;
}

bool HostPort::is_loopback() const {
  in_addr address{};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

const Transport& transport() {
  static const Transport* const loaded = [] {
    const std::filesystem::path path = module_path("libopscope_remote.so");
    if (!std::filesystem::exists(path))
      throw unsupported("opscope was built without gRPC: there is no '{}'", path);
    void* module = dlopen(path.c_str(), RTLD_NOW);
    void* entry = module ? dlsym(module, "opscope_transport") : nullptr;
    if (entry) return static_cast<const Transport*>(entry);
    throw Error(ErrorCode::kSystem,
                strf("the remote module could not be loaded: {}", std::string(dlerror())));
  }();
  return *loaded;
}

std::string resolve_token(std::string given) {
  if (const char* set = std::getenv("OPSCOPE_TOKEN"); set && given.empty()) given = set;
  given.erase(given.find_last_not_of(" \t\r\n") + 1).erase(0, given.find_first_not_of(" \t\r\n"));
  if (!std::all_of(given.begin(), given.end(), [](char c) { return c >= ' ' && c <= '~'; }))
    throw invalid("expected a token of one line of printable ASCII, found other characters");
  return given;
}

}  // namespace opscope::remote
