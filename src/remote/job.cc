#include "remote/job.h"

#include "formats/json/io.h"
#include "formats/model_files.h"
#include "formats/tensor_formats.h"
#include "runtime/limits.h"

namespace opscope {

/// NameOrIndex has no empty value for a reader to start from.
template <class Io>
void name_or_index(Io& io, const char* key, std::optional<NameOrIndex>& it) {
  if constexpr (std::is_same_v<Io, JsonReader>) {
    const std::optional<JsonField> given = io.object.find(key);
    if (given) it = given->json().is_string() ? NameOrIndex(given->text()) : given->integer();
  } else if (it) {
    it->index ? io(key, *it->index) : io(key, it->name);
  }
}

template <class Io>
void fields(Io& io, ExecutorOptions& it) {
  FIELD(device), FIELD(threads), FIELD(kernels), FIELD(fuse), FIELD(disabled_fusions);
  FIELD(max_cached_plans), FIELD(precision), FIELD(emulate);
  if_any(io, "max_isa", it.max_isa), if_any(io, "state", it.state);
}

template <class Io>
void fields(Io& io, RuntimeOptions& it) {
  std::string python = it.python.string();
  FIELD(name), FIELD(options), FIELD(threads), io("python", python), FIELD(timeout_s);
  if constexpr (std::is_same_v<Io, JsonReader>) it.python = python;
}

template <class Io>
void fields(Io& io, GenerateOptions& it) {
  auto seed = static_cast<std::int64_t>(it.seed);
  FIELD(shapes), FIELD(dims), io("seed", seed), FIELD(state), FIELD(decodes);
  if constexpr (std::is_same_v<Io, JsonReader>) it.seed = static_cast<std::uint64_t>(seed);
}

template <class Io>
void fields(Io& io, BenchOptions& it) {
  FIELD(runs), FIELD(warmup), FIELD(calls), FIELD(decode);
}

template <class Io>
void fields(Io& io, TimingOptions& it) {
  FIELD(number), FIELD(repeat), FIELD(min_repeat_ms), FIELD(mode), FIELD(cooldown_ms);
  FIELD(cold_cache), FIELD(deadline_ms), FIELD(cooldown_every), FIELD(calls), FIELD(decode);
  name_or_index(io, "node", it.node);
}

template <class Io>
void fields(Io& io, ProfileOptions& it) {
  FIELD(runs), FIELD(noise), FIELD(budget_ms), FIELD(device_kernels), FIELD(calls), FIELD(decode);
}

template <class Io>
void fields(Io& io, CaptureOptions& it) {
  FIELD(only), FIELD(ops), FIELD(stats_only), FIELD(calls), FIELD(decode);
  name_or_index(io, "until", it.until);
}

template <class Io>
void fields(Io& io, DiffOptions& it) {
  FIELD(rtol), FIELD(atol), FIELD(renames), FIELD(ignore), FIELD(calls), FIELD(decode);
  if_any(io, "sample", it.sample);
}

template <class Io>
void fields(Io& io, CheckOptions& it) {
  FIELD(ignore), FIELD(calls), FIELD(decode);
}

template <class Io>
void fields(Io& io, SensitivityOptions& it) {
  std::string data = it.data.string();
  FIELD(dtype), FIELD(layers), io("data", data);
  if constexpr (std::is_same_v<Io, JsonReader>) it.data = data;
}

template <class Io>
void fields(Io& io, Limits& it) {
  for (const auto& [name, member] : kLimitNames) io(name, it.*member);
}

template <class Io>
void fields(Io& io, Dim& it) {
  FIELD(size), FIELD(symbol);
}

template <class Io>
void fields(Io& io, TensorInfo& it) {
  FIELD(name), FIELD(dtype), FIELD(shape);
}

namespace remote {

template <class Io>
void fields(Io& io, TensorFile& it) {
  FIELD(name), io("dtype", it.type.dtype), io("shape", it.type.shape), FIELD(file);
}

template <class Io>
void fields(Io& io, Subject& it) {
  FIELD(model), FIELD(params), FIELD(lib), FIELD(tuning), FIELD(allow_native);
  FIELD(options), FIELD(inputs), FIELD(weights), if_any(io, "runtime", it.runtime);
  if_any(io, "replacements", it.replacements);
}

template <class Io>
void fields(Io& io, Job& it) {
  FIELD(version);
  if (it.version < 1 || it.version > kReplacingVersion) {
    throw unsupported(
        "expected a job of version {} or less, found {}; the client is newer than the server",
        kReplacingVersion, it.version);
  }
  FIELD(task), FIELD(subject), FIELD(reference), FIELD(tensors), FIELD(file);
  name_or_index(io, "which", it.which);
  FIELD(output), FIELD(count), FIELD(metrics), FIELD(generate), FIELD(bench), FIELD(timing),
      FIELD(profile);
  FIELD(capture), FIELD(diff), FIELD(check), FIELD(sensitivity), FIELD(limits);
}

template <class Io>
void fields(Io& io, Result& it) {
  FIELD(failure), FIELD(text), FIELD(tensors), FIELD(count), FIELD(inputs), FIELD(outputs),
      FIELD(state), FIELD(sources);
}

namespace {

template <class T>
T parsed(std::string_view text) {
  const Json json = parse_json(text);
  T value;
  JsonReader::read(JsonField(json), value);
  return value;
}

}  // namespace

std::string Subject::to_json() const { return format_json(JsonWriter::write(*this)); }

std::string Subject::key() const {
  Subject bare = *this;
  bare.inputs = bare.replacements = {};
  return bare.to_json();
}

std::string Job::to_json() const {
  Job sent = *this;
  const auto makes_calls = [](const auto&... each) {
    return ((each.calls != 0 || each.decode != 0) || ...);
  };
  if (!subject.options.state.empty() || generate.decodes || count != 1 || subject.runtime ||
      (reference && reference->runtime) ||
      makes_calls(bench, timing, profile, capture, diff, check))
    sent.version = kStateVersion;
  if (!subject.replacements.empty() || (reference && !reference->replacements.empty()))
    sent.version = kReplacingVersion;
  return format_json(JsonWriter::write(sent));
}

Job Job::parse(std::string_view text) { return parsed<Job>(text); }

std::string Result::to_json() const { return format_json(JsonWriter::write(*this)); }
Result Result::parse(std::string_view text) { return parsed<Result>(text); }

Tensor map_tensor(const std::filesystem::path& folder, const TensorFile& tensor) {
  return tensor_in(map_file(path_inside(folder, tensor.file)), tensor.type);
}

}  // namespace remote
}  // namespace opscope
