// Through ssh, the server's standard input and output are the tunnel. So no port is open at either
// end, and the server ends with the connection.
#include "remote/connect.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <regex>

#include "runtime/errors.h"
#include "runtime/log.h"
#include "runtime/process.h"
#include "runtime/watch.h"

namespace opscope::remote {
namespace {

std::vector<std::string> ssh_command(const std::string& address, bool native) {
  static const std::regex form(
      R"(ssh://([\w.][\w.@-]*@)?(?:(\w[\w.-]*)|\[([0-9a-fA-F:.]+)\])(?::(\d{1,5}))?(/[^']*)?)");
  constexpr std::size_t kLongest = 2000;
  std::smatch parts;
  if (address.size() > kLongest || !std::regex_match(address, parts, form))
    throw invalid("expected ssh://[USER@]HOST[:PORT][/PROGRAM], found '{}'", address);
  const char* ssh = std::getenv("OPSCOPE_SSH");
  std::vector<std::string> command{"sh",
                                   "-c",
                                   strf("exec {} \"$@\"", ssh && *ssh ? ssh : "ssh"),
                                   "ssh",
                                   "-T",
                                   "-o",
                                   "RemoteCommand=none"};
  if (parts[4].matched) command.insert(command.end(), {"-p", parts[4]});
  const std::string path = parts[5];
  const std::string program = path.size() <= 1          ? "opscope"
                              : path.starts_with("/~/") ? "~/'" + path.substr(3) + "'"
                                                        : "'" + path + "'";
  command.insert(command.end(), {"--", parts[1].str() + parts[2].str() + parts[3].str(),
                                 program + " serve --stdio" + (native ? " --allow-native" : "")});
  return command;
}

/// Repeats what ssh writes to standard error, such as a second factor's instructions. Its own
/// questions go to the terminal.
class Relay {
 public:
  int descriptor() const { return log_.number(); }

  void show_news() { show(news()); }

  /// Shows all but the last line, and returns that.
  std::string finish() {
    std::string text = news();
    text.erase(text.find_last_not_of(" \r\n") + 1);
    show(text.substr(0, text.rfind('\n') + 1));
    return last_words(map_descriptor(log_.number(), "log").view);
  }

 private:
  std::string news() {
    const Bytes all = map_descriptor(log_.number(), "log");
    return std::string(all.view.substr(std::exchange(shown_, all.view.size())));
  }

  static void show(std::string text) {
    std::erase(text, '\r');
    for (const std::string_view line : split(text, '\n')) {
      if (!line.empty()) log_at(LogLevel::kWarn, "ssh: {}", line);
    }
  }

  Descriptor log_{memfd_create("ssh", MFD_CLOEXEC), "open a file"};
  std::size_t shown_ = 0;
};

class SshConnection final : public Connection {
 public:
  SshConnection(std::string address, bool native)
      : address_(std::move(address)), command_(ssh_command(address_, native)) {}

  void submit(const std::string& job, const Blobs& files, double deadline_s,
              const std::filesystem::path& results, const Progress& progress) override {
    if (!inner_ || ssh_->status()) open();
    inner_->submit(job, files, deadline_s, results, progress);
  }

 private:
  void open() {
    const Transport& grpc = transport();
    inner_.reset();
    Relay log;
    Descriptor ours = [&] {
      auto [near, far] = socket_pair();
      ssh_ = std::make_unique<Process>(
          command_,
          std::map<int, int>{{0, far.number()}, {1, far.number()}, {2, log.descriptor()}});
      return std::move(near);
    }();
    // A byte at a time, since what follows is gRPC's. A shell's start-up files may talk first.
    for (std::string heard; !heard.ends_with(kGreeting);) {
      poll_watcher();
      pollfd waiting{ours.number(), POLLIN, 0};
      if (poll(&waiting, 1, 500) <= 0) {
        log.show_news();
        continue;
      }
      if (char next = 0; read(ours.number(), &next, 1) == 1) {
        heard += next;
        continue;
      }
      for (int i = 0; i < 100 && !ssh_->status(); ++i) poll(nullptr, 0, 10);
      throw Error(ErrorCode::kSystem,
                  strf("cannot start a server at {}{}", address_, log.finish()));
    }
    fcntl(ours.number(), F_SETFL, O_NONBLOCK);
    inner_ = grpc.connect({.name = address_, .socket = ours.release()});
  }

  std::string address_;
  std::vector<std::string> command_;
  std::unique_ptr<Process> ssh_;
  std::unique_ptr<Connection> inner_;
};

}  // namespace

std::unique_ptr<Connection> connect(const std::string& address, const RemoteOptions& options,
                                    bool native) {
  check_not_negative("deadline_s", options.deadline_s);
  if (address.starts_with("ssh://")) return std::make_unique<SshConnection>(address, native);
  Endpoint endpoint{address, HostPort::parse(address)};
  endpoint.tls = !options.tls_ca.empty() || !endpoint.address.is_loopback();
  if (!options.tls_ca.empty()) {
    endpoint.trusted = map_file(options.tls_ca).view;
    if (endpoint.trusted.find("-----BEGIN CERTIFICATE-----") == std::string::npos)
      throw invalid("{}: expected a certificate in PEM form, found none", options.tls_ca);
  }
  endpoint.token = resolve_token(options.token);
  return transport().connect(endpoint);
}

}  // namespace opscope::remote
