#include <unistd.h>

#include "remote/transport.h"
#include "runtime/file_guard.h"
#include "runtime/threads.h"
#include "terminal.h"

namespace opscope::command {
namespace {

std::filesystem::path default_cache() {
  for (const auto& [variable, below] :
       {std::pair{"XDG_CACHE_HOME", "opscope/server"}, {"HOME", ".cache/opscope/server"}}) {
    if (const char* base = std::getenv(variable); base && *base)
      return std::filesystem::path(base) / below;
  }
  throw invalid("there is no home folder; expected --cache DIR");
}

void check_security(const remote::ServerOptions& options) {
  constexpr std::size_t kShortestToken = 16;
  if (options.certificate.empty() != options.key.empty())
    throw invalid("expected both --tls-cert and --tls-key, found one");
  if (options.stdio || options.address.is_loopback()) return;
  if (options.certificate.empty() || options.token.empty()) {
    throw invalid(
        "{} is not loopback, so it needs TLS and a token; expected --tls-cert, --tls-key, and "
        "--token-file or OPSCOPE_TOKEN",
        options.address.host);
  }
  if (options.token.size() < kShortestToken) {
    throw invalid("expected a token of {} characters or more, such as from `openssl rand -hex 16`",
                  kShortestToken);
  }
}

}  // namespace

int serve(CommandLine& line) {
  remote::ServerOptions options;
  options.memory_bytes = sysconf(_SC_PHYS_PAGES) * getpagesize() / 4 * 3;
  line.text("--listen", "HOST:PORT", "Port 0 takes a free one (127.0.0.1:7460)",
            [&](const std::string& text) { options.address = remote::HostPort::parse(text); });
  line.flag("--stdio", "Serve one client on standard input and output, as ssh:// does",
            options.stdio);
  line.flag("--allow-native", "Run the compiled libraries that clients send", options.allow_native);
  declare_log_level(line);
  line.group("Security (all three are needed beyond loopback)");
  line.content("--tls-cert", "The server's certificate chain, in PEM form", options.certificate);
  line.content("--tls-key", "Its private key", options.key);
  line.content("--token-file", "What clients must present; or set OPSCOPE_TOKEN", options.token);
  line.group("Limits");
  line.number("--job-deadline", "Seconds that a job may run (600)", options.deadline_s);
  line.size("--job-memory", "That a job may use (3/4 of the machine's)", options.memory_bytes);
  line.number("--keep", "Seconds that a model stays loaded for its client (600)", options.keep_s);
  line.number("--queue", "Jobs that may wait (8)", options.queue, 0);
  line.size("--max-upload", "Of one job's files (the cache's size)", options.upload_bytes);
  line.size("--cache-size", "Of the files kept between jobs (16GiB)", options.cache_bytes);
  line.text("--cache", "DIR", "Where (~/.cache/opscope/server)",
            [&](const std::string& path) { options.cache = path; });
  line.parse();
  options.token = options.stdio ? "" : remote::resolve_token(options.token);
  unsetenv("OPSCOPE_TOKEN");  // Workers have no use for it.
  check_security(options);
  if (options.deadline_s == 0) throw invalid("--job-deadline: expected more than 0, found 0");
  if (options.cache.empty()) options.cache = default_cache();
  guard_files(false);  // Every job reads and writes the same names.
  unbind_thread();
  remote::transport().serve(options, [](const remote::HostPort& address) {
    print(strf("Listening on {}\n", address.text()));
  });
  return 0;
}

}  // namespace opscope::command
