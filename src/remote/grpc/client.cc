#include <grpcpp/create_channel_posix.h>
#include <grpcpp/grpcpp.h>

#include <random>

#include "formats/model_files.h"
#include "remote/grpc/module.h"
#include "remote/grpc/sha256.h"
#include "runtime/watch.h"
#include "service.grpc.pb.h"

namespace opscope::remote {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// Calls `take` with each piece until it returns false.
template <class Take>
void in_chunks(const Bytes& content, const Take& take) {
  for (std::size_t at = 0; at < content.view.size(); at += kChunkBytes) {
    poll_watcher();
    const std::string_view chunk = content.view.substr(at, kChunkBytes);
    if (!take(chunk)) return;
    release_pages(content.owner, chunk.data(), chunk.size());
  }
}

void measure(Blob& blob) {
  if (!blob.sha256.empty()) return;
  const Bytes content = blob.open();
  Sha256 hash;
  in_chunks(content, [&](std::string_view chunk) { return hash.add(chunk), true; });
  blob.size = content.view.size();
  blob.sha256 = hash.finish();
}

/// One job's stream.
class Call {
 public:
  Call(wire::Jobs::Stub& stub, const Endpoint& endpoint) : endpoint_(endpoint) {
    if (!endpoint.token.empty()) context_.AddMetadata("authorization", "Bearer " + endpoint.token);
    stream_ = stub.Run(&context_);
  }

  ~Call() {
    if (!stream_) return;
    context_.TryCancel();
    stream_->Finish();
  }

  void run(const wire::Request& first, const std::vector<Blob*>& blobs, const fs::path& results,
           const Progress& progress) {
    stream_->Write(first);
    bool answered = false;
    for (wire::Reply reply; stream_->Read(&reply); answered = true) {
      poll_watcher();
      if (reply.has_status() && progress && reply.status().total() > 0)
        progress(reply.status().done(), reply.status().total());
      for (const std::uint32_t index : reply.wanted().files()) upload(*blobs.at(index));
      if (reply.has_chunk()) store(reply.chunk(), results);
      if (!reply.has_end()) continue;
      if (file_) file_->commit();
      if (!reply.end().failed()) return;
      throw Error(static_cast<ErrorCode>(reply.end().code()), reply.end().message())
          .within(endpoint_.name);
    }
    throw failure(std::exchange(stream_, nullptr)->Finish(), answered);
  }

 private:
  /// A write fails if the server has ended the call, and the next read says why.
  void upload(const Blob& blob) {
    wire::Request request;
    in_chunks(blob.open(), [&](std::string_view chunk) {
      request.set_chunk(chunk.data(), chunk.size());
      return stream_->Write(request);
    });
  }

  void store(const wire::Chunk& chunk, const fs::path& results) {
    if (!chunk.name().empty() || !file_) {
      if (file_) file_->commit();
      const fs::path path = path_inside(results, chunk.name());
      fs::create_directories(path.parent_path());
      file_ = std::make_unique<OutputFile>(path);
    }
    file_->write(chunk.data());
  }

  Error failure(const grpc::Status& status, bool answered) const {
    if (status.error_code() == grpc::StatusCode::UNAUTHENTICATED) {
      return invalid("{}: the server refused {}", endpoint_.name,
                     endpoint_.token.empty()
                         ? "a job with no token; expected --token-file or OPSCOPE_TOKEN"
                         : "the token");
    }
    if (answered || endpoint_.socket >= 0) {
      return {ErrorCode::kSystem,
              strf("{}: connection lost ({})", endpoint_.name, status.error_message())};
    }
    const std::string& text = status.error_message();
    const std::size_t cause = text.find("last error: ");
    return {ErrorCode::kSystem,
            strf("cannot connect to {} {} ({})", endpoint_.name,
                 endpoint_.tls ? "with TLS" : "without TLS",
                 cause == std::string::npos ? text : text.substr(text.rfind(": ") + 2))};
  }

  const Endpoint& endpoint_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<wire::Request, wire::Reply>> stream_;
  std::unique_ptr<OutputFile> file_;
};

class Client final : public Connection {
 public:
  explicit Client(Endpoint endpoint) : endpoint_(std::move(endpoint)) {
    std::random_device random;
    identity_ = strf("{:x}-{:x}-{:x}-{:x}", random(), random(), random(), random());
    open();
  }

  void submit(const std::string& job, const Blobs& files, double deadline_s,
              const fs::path& results, const Progress& progress) override {
    wire::Request first;
    first.mutable_job()->set_description(job);
    first.mutable_job()->set_deadline_s(deadline_s);
    first.mutable_job()->set_client(identity_);
    std::vector<Blob*> blobs;
    for (const auto& [name, blob] : files) {
      measure(*blob);
      wire::File& file = *first.mutable_job()->add_files();
      file.set_name(name);
      file.set_sha256(blob->sha256);
      file.set_size(blob->size);
      blobs.push_back(blob.get());
    }
    if (endpoint_.socket < 0) await_connection();
    Call(*wire::Jobs::NewStub(channel_), endpoint_).run(first, blobs, results, progress);
  }

 private:
  void open() {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(kLargestMessage);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingMs);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingMs);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    channel_ = endpoint_.socket >= 0
                   ? grpc::CreateCustomInsecureChannelFromFd("ssh", endpoint_.socket, arguments)
                   : grpc::CreateCustomChannel(
                         "dns:///" + endpoint_.address.text(),
                         endpoint_.tls ? grpc::SslCredentials({endpoint_.trusted, "", ""})
                                       : grpc::InsecureChannelCredentials(),
                         arguments);
  }

  /// Until it is made or has failed. A channel that has failed before would wait to try again.
  void await_connection() {
    if (channel_->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE) open();
    for (auto state = channel_->GetState(true);
         state == GRPC_CHANNEL_IDLE || state == GRPC_CHANNEL_CONNECTING;
         state = channel_->GetState(true)) {
      poll_watcher();
      channel_->WaitForStateChange(state, std::chrono::system_clock::now() + 100ms);
    }
  }

  Endpoint endpoint_;
  std::string identity_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace

std::unique_ptr<Connection> open_connection(const Endpoint& endpoint) {
  capture_grpc_log();
  return std::make_unique<Client>(endpoint);
}

}  // namespace opscope::remote
