// What the module that holds gRPC offers: a client that carries a job there and back, and a server.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "opscope/reports.h"
#include "runtime/files.h"

namespace opscope::remote {

/// A file's content, to send.
struct Blob {
  std::function<Bytes()> open;
  std::string sha256{};  ///< The transport's, once it has been worked out.
  std::uint64_t size = 0;
};

/// By their names in the job's folder.
using Blobs = std::map<std::string, std::shared_ptr<Blob>>;

class Connection {
 public:
  virtual ~Connection() = default;

  /// Runs a job to its end, and writes its results into a folder.
  virtual void submit(const std::string& job, const Blobs& files, double deadline_s,
                      const std::filesystem::path& results, const Progress& progress) = 0;
};

struct HostPort {
  std::string host;  ///< An IPv6 address keeps its brackets.
  int port = 0;

  static HostPort parse(std::string_view text);
  bool is_loopback() const;
  std::string text() const { return host + ":" + std::to_string(port); }
};

struct Endpoint {
  std::string name;  ///< For messages.
  HostPort address{};
  int socket = -1;  ///< In place of the address: one that is connected. It is taken over.
  bool tls = false;
  std::string trusted{};  ///< PEM; empty for the system's.
  std::string token{};
};

struct ServerOptions {
  HostPort address{"127.0.0.1", 7460};
  bool stdio = false;         ///< Serve one client, on standard input and output.
  std::string certificate{};  ///< PEM, as is the key.
  std::string key{};
  std::string token{};
  bool allow_native = false;

  std::filesystem::path cache{};
  std::int64_t cache_bytes = std::int64_t{16} << 30;
  std::int64_t upload_bytes = INT64_MAX;  ///< One job's files; they must also fit the cache.
  int queue = 8;                          ///< Jobs that may wait.
  double deadline_s = 600;
  std::int64_t memory_bytes = 0;
  double keep_s = 600;  ///< How long a worker waits for its client's next job.
};

/// What a server on standard output writes before anything else.
inline constexpr std::string_view kGreeting = "opscope serves here\n";

struct Transport {
  std::unique_ptr<Connection> (*connect)(const Endpoint&);

  /// Tells `ready` its address, and serves until SIGINT or SIGTERM. Its workers are copies of the
  /// running program.
  void (*serve)(const ServerOptions&, const std::function<void(const HostPort&)>& ready);
};

/// Loads the module.
const Transport& transport();

/// `given`, else OPSCOPE_TOKEN, without the space around it.
std::string resolve_token(std::string given);

}  // namespace opscope::remote
