// A job has the machine to itself from its upload to its last result, so that no transfer disturbs
// another's measurement.
#include <fcntl.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "remote/grpc/cache.h"
#include "remote/grpc/module.h"
#include "remote/grpc/queue.h"
#include "remote/grpc/sha256.h"
#include "remote/grpc/supervisor.h"
#include "remote/job.h"
#include "runtime/log.h"
#include "service.grpc.pb.h"

namespace opscope::remote {
namespace {

namespace fs = std::filesystem;
using Stream = grpc::ServerReaderWriter<wire::Reply, wire::Request>;

/// The stream to a client, which is cut off if it keeps the server waiting for a minute.
class Peer {
 public:
  Peer(grpc::ServerContext& context, Stream& stream)
      : stream_(stream), guard_([this, &context](const std::stop_token& stop) {
          std::mutex mutex;
          std::unique_lock lock(mutex);
          std::condition_variable_any never;
          for (std::uint64_t seen = 0; !stop.stop_requested();) {
            never.wait_for(lock, stop, std::chrono::minutes(1), [] { return false; });
            const std::uint64_t now = transfers_;
            if (std::exchange(seen, now) == now && now % 2 == 1) context.TryCancel();
          }
        }) {}

  const wire::Request& read() {
    transfer([&] { return stream_.Read(&request_); });
    return request_;
  }

  void write(const wire::Reply& reply) {
    transfer([&] { return stream_.Write(reply); });
  }

  void beat(std::int64_t done = 0, std::int64_t total = 0) {
    wire::Reply reply;
    reply.mutable_status()->set_done(done);
    reply.mutable_status()->set_total(total);
    write(reply);
  }

 private:
  template <class Work>
  void transfer(const Work& work) {
    ++transfers_;
    const bool done = work();
    ++transfers_;
    if (!done) throw Error(ErrorCode::kSystem, "the client has gone");
  }

  Stream& stream_;
  wire::Request request_;
  std::atomic<std::uint64_t> transfers_ = 0;  // Odd during one.
  std::jthread guard_;
};

void send_results(const fs::path& folder, Peer& peer) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!fs::is_regular_file(entry.symlink_status())) continue;
    const Bytes content = map_file(entry.path());
    wire::Reply reply;
    reply.mutable_chunk()->set_name(entry.path().lexically_relative(folder).string());
    for (std::size_t at = 0; at == 0 || at < content.view.size(); at += kChunkBytes) {
      const std::string_view chunk = content.view.substr(at, kChunkBytes);
      reply.mutable_chunk()->set_data(chunk.data(), chunk.size());
      peer.write(reply);
      reply.mutable_chunk()->clear_name();
      release_pages(content.owner, chunk.data(), chunk.size());
    }
  }
}

class Service final : public wire::Jobs::Service {
 public:
  explicit Service(const ServerOptions& options)
      : options_(options), queue_(options.queue), supervisor_(options) {}

  grpc::Status Run(grpc::ServerContext* context, Stream* stream) override {
    if (!is_authorized(*context)) {
      log_at(LogLevel::kWarn, "{}: wrong token", context->peer());
      return {grpc::StatusCode::UNAUTHENTICATED, "wrong token"};
    }
    Peer peer(*context, *stream);
    wire::Reply reply;
    wire::End& end = *reply.mutable_end();
    try {
      run_job(peer);
      log_at(LogLevel::kInfo, "{}: a job is done", context->peer());
    } catch (const std::exception&) {
      const Error error = current_error();
      log_at(LogLevel::kWarn, "{}: {}", context->peer(), std::string(error.what()));
      end.set_failed(true);
      end.set_code(static_cast<int>(error.code()));
      end.set_message(error.what());
    }
    try {
      peer.write(reply);
      return grpc::Status::OK;
    } catch (const Error&) {
      return grpc::Status::CANCELLED;
    }
  }

 private:
  /// By their hashes, so that the time taken says nothing about the token.
  bool is_authorized(const grpc::ServerContext& context) const {
    if (options_.token.empty()) return true;
    const auto given = context.client_metadata().find("authorization");
    return given != context.client_metadata().end() &&
           Sha256().add({given->second.data(), given->second.size()}).finish() ==
               Sha256().add("Bearer " + options_.token).finish();
  }

  void run_job(Peer& peer) {
    const wire::Job job = peer.read().job();
    std::vector<JobFile> files;
    for (const wire::File& file : job.files())
      files.push_back({file.name(), file.sha256(), file.size()});
    check_files(files, std::min(options_.upload_bytes, options_.cache_bytes));
    const Queue::Ticket ticket(queue_);
    while (!ticket.is_first()) peer.beat();
    CacheLease cache(options_.cache, [&] { peer.beat(); });

    const std::vector<std::uint32_t> wanted = cache.make_room(files, options_.cache_bytes);
    wire::Reply reply;
    reply.mutable_wanted()->mutable_files()->Add(wanted.begin(), wanted.end());
    peer.write(reply);
    for (const std::uint32_t index : wanted)
      cache.receive(files[index], [&]() -> std::string_view { return peer.read().chunk(); });
    cache.lay_out(files);
    write_file(cache.job_folder() / kJobFile, job.description());

    supervisor_.run(cache.job_folder(), job.client(), job.deadline_s(),
                    [&](std::int64_t done, std::int64_t total) { peer.beat(done, total); });
    send_results(cache.job_folder() / kResults, peer);
  }

  const ServerOptions& options_;
  Queue queue_;
  Supervisor supervisor_;
};

/// Copies until either end closes, and then stops the server.
void pump(int from, int to) {
  std::thread([from, to] {
    try {
      std::vector<char> block(kChunkBytes);
      for (ssize_t count = 0; (count = read(from, block.data(), block.size())) > 0;)
        write_all(to, {block.data(), static_cast<std::size_t>(count)}, "the tunnel");
    } catch (const std::exception& error) {
      log_at(LogLevel::kInfo, "{}", std::string(error.what()));
    }
    kill(getpid(), SIGTERM);
  }).detach();
}

/// gRPC needs a socket, and sshd gives pipes.
void serve_on_stdio(grpc::Server& server) {
  auto [inner, outer] = socket_pair();
  write_all(STDOUT_FILENO, kGreeting, "standard output");
  fcntl(inner.number(), F_SETFL, O_NONBLOCK);
  grpc::AddInsecureChannelFromFd(&server, inner.release());
  pump(STDIN_FILENO, outer.number());
  pump(outer.release(), STDOUT_FILENO);
}

std::shared_ptr<grpc::ServerCredentials> credentials_of(const ServerOptions& options) {
  if (options.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back({options.key, options.certificate});
  return grpc::SslServerCredentials(tls);
}

}  // namespace

void serve(const ServerOptions& options, const std::function<void(const HostPort&)>& ready) {
  capture_grpc_log();
  sigset_t stops;
  sigemptyset(&stops);
  for (const int signal : {SIGINT, SIGTERM}) sigaddset(&stops, signal);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  fs::create_directories(options.cache);

  constexpr int kSpareThreads = 16;  // For telling further clients that the queue is full.
  Service service(options);
  grpc::ResourceQuota quota;
  quota.SetMaxThreads(options.queue + kSpareThreads);
  grpc::ServerBuilder builder;
  builder.RegisterService(&service).SetResourceQuota(quota);
  builder.SetMaxReceiveMessageSize(kLargestMessage);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  HostPort bound = options.address;
  if (!options.stdio)
    builder.AddListeningPort(options.address.text(), credentials_of(options), &bound.port);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) {
    throw Error(ErrorCode::kSystem,
                strf("cannot listen on {}: the address is in use or not this machine's{}",
                     options.address.text(),
                     options.certificate.empty() ? "" : ", or the certificate or key is wrong"));
  }
  options.stdio ? serve_on_stdio(*server) : ready(bound);
  int signal = 0;
  sigwait(&stops, &signal);
  server->Shutdown(std::chrono::system_clock::now());
}

}  // namespace opscope::remote
