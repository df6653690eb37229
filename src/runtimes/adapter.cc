#include "runtimes/adapter.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <chrono>
#include <cstring>
#include <future>

#include "runtime/errors.h"
#include "runtime/file_guard.h"
#include "runtime/log.h"
#include "runtime/threads.h"
#include "runtime/watch.h"

namespace opscope {
namespace {

void write_package(const std::filesystem::path& folder) {
  static const std::map<std::string, std::string_view> files{
#include "adapter_files.inc"
  };
  std::filesystem::create_directory(folder / "opscope_adapters");
  for (const auto& [name, content] : files) write_file(folder / "opscope_adapters" / name, content);
  write_file(folder / "__main__.py", "from opscope_adapters.host import main\nmain()\n");
}

std::string interpreter(const RuntimeOptions& options) {
  if (!options.python.empty()) return options.python.string();
  const char* named = std::getenv("OPSCOPE_PYTHON");  // NOLINT(concurrency-mt-unsafe)
  return named && *named ? named : "python3";
}

constexpr const char* kWhichPython =
    "--python or $OPSCOPE_PYTHON names the Python that has the runtime";

}  // namespace

bool names_a_runtime(const std::string& word) {
  return word == "onnxruntime" || word == "openvino" || word == "litert" || word.ends_with(".py");
}

Adapter::Adapter(const RuntimeOptions& options) : options_(options) {
  check_not_negative("threads", options.threads);
  check_not_negative("timeout_s", options.timeout_s);
  if (!names_a_runtime(options.name)) {
    throw invalid(
        "expected the runtime onnxruntime, openvino, litert or an adapter's FILE.py, found '{}'{}",
        options.name, did_you_mean(options.name, {"onnxruntime", "openvino", "litert"}));
  }
  const bool is_file = options.name.ends_with(".py");
  if (is_file) map_file(options.name);  // For its error, and so that it is guarded as an input.
  write_package(folder());
  start();
  call({{"command", "start"},
        {"adapter", is_file ? std::filesystem::absolute(options.name).string() : options.name}},
       "starting");
}

void Adapter::start() {
  std::pair<Descriptor, Descriptor> commands = socket_pair();
  std::pair<Descriptor, Descriptor> lifeline = socket_pair();
  const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null");
  const Descriptor output(open(log().c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), "make a log");
  const std::map<int, int> descriptors{{0, nothing.number()},
                                       {1, output.number()},
                                       {2, output.number()},
                                       {3, commands.second.number()},
                                       {4, lifeline.second.number()}};
  try {
    std::async(std::launch::async,
               [&] {  // This thread may be bound to one CPU, and stays so.
                 unbind_thread();
                 process_ = std::make_unique<Process>(
                     std::vector<std::string>{interpreter(options_), "-B", "-u", folder().string()},
                     descriptors, true);
               })
        .get();
  } catch (const Error& error) {
    throw Error(error.code(), strf("{}; {}", error.what(), kWhichPython));
  }
  commands_ = std::make_unique<Descriptor>(std::move(commands.first));
  lifeline_.emplace(std::move(lifeline.first));
}

Error Adapter::death(std::string_view doing) {
  // Its socket closes just before it ends.
  for (int i = 0; i < 100 && !process_->status(); ++i) poll(nullptr, 0, 10);
  process_->kill();
  const int status = process_->wait();
  const std::string how = WIFSIGNALED(status) ? strf("crashed (signal {}, {})", WTERMSIG(status),
                                                     std::string(strsignal(WTERMSIG(status))))
                                              : strf("exited with code {}", WEXITSTATUS(status));
  return {ErrorCode::kSystem, strf("{} {} while {}{}", options_.name, how, doing,
                                   last_words(map_own_file(log()).view))};
}

std::string Adapter::exchange(const std::string& line, std::string_view doing) {
  const auto start = std::chrono::steady_clock::now();
  std::string_view unsent = line;
  std::string reply;
  std::vector<char> block(1 << 16);
  while (!reply.ends_with('\n')) {
    pollfd waited{commands_->number(), static_cast<std::int16_t>(unsent.empty() ? POLLIN : POLLOUT),
                  0};
    if (poll(&waited, 1, 100) > 0) {
      const ssize_t count = unsent.empty() ? recv(waited.fd, block.data(), block.size(), 0)
                                           : send(waited.fd, unsent.data(), unsent.size(),
                                                  MSG_NOSIGNAL | MSG_DONTWAIT);
      if (count <= 0) throw death(doing);
      unsent.empty() ? void(reply.append(block.data(), count)) : unsent.remove_prefix(count);
    } else if (process_->status()) {  // A child of its own still has the socket.
      throw death(doing);
    }
    poll_watcher();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (options_.timeout_s > 0 && elapsed.count() > options_.timeout_s) {
      throw Error(
          ErrorCode::kSystem,
          strf("{} hung while {}, and was killed after {:g} s; --runtime-timeout gives it longer",
               options_.name, doing, options_.timeout_s));
    }
  }
  return reply;
}

Json Adapter::call(const Json& command, std::string_view doing) {
  if (!process_) throw Error(ErrorCode::kSystem, strf("{} has ended", options_.name));
  Json reply;
  try {
    reply = parse_utf8_json(
        exchange(command.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n", doing));
  } catch (...) {
    process_.reset();
    throw;
  }
  if (!reply.contains("error")) return std::move(reply["result"]);
  log_at(LogLevel::kDebug, "{} wrote:\n{}", options_.name, map_own_file(log()).view);
  const auto text = reply["error"].get<std::string>();
  if (reply["kind"] == "missing")
    throw unsupported("{}: {}; {}", options_.name, text, kWhichPython);
  if (reply["kind"] == "refused") throw invalid("{}: {}", options_.name, text);
  throw Error(ErrorCode::kSystem, strf("{} failed while {}: {}", options_.name, doing, text));
}

}  // namespace opscope
