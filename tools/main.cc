// The verbs, and exit codes.
#include <malloc.h>

#include <array>
#include <csignal>

#include "remote/worker.h"
#include "runtime/file_guard.h"
#include "signals.h"
#include "terminal.h"

namespace opscope::command {
namespace {

constexpr int kBadInput = 2;
constexpr int kFailure = 3;

struct Verb {
  std::string_view name;
  int (*action)(CommandLine&);
  const char* help;
  const char* example;
};

constexpr auto kVerbs = std::to_array<Verb>({
    {"inspect", inspect, "Describe a model's inputs, outputs and nodes",
     "model.onnx --plan --dim batch=1"},
    {"convert", convert, "Write a model as graph JSON or ONNX", "model.onnx -o graph.json"},
    {"run", run, "Run once, and print or save the outputs", "model.onnx -i x=photo.jpg -o out.npz"},
    {"bench", bench, "Time whole runs, unobserved", "model.onnx -i x=x.npy --threads 1"},
    {"time", time, "Time each step by itself", "model.onnx -i x=x.npy --min-repeat-ms 5"},
    {"profile", profile, "Time each step inside whole runs, and say what holds it back",
     "model.onnx -i x=x.npy -o profile.json"},
    {"report", report, "Show a saved profile in another form", "profile.json --group-by op"},
    {"compare", compare, "Tell regressions from noise, in two saved profiles or live",
     "old.onnx new.onnx -i x=x.npy"},
    {"tune", tune, "Find the fastest CPU kernel for each step",
     "model.onnx -i x=x.npy -o model.tuning.json"},
    {"dump", dump, "Save intermediate tensors", "model.onnx -i x=x.npy --only '*conv*' -o dump"},
    {"diff", diff, "Find the first node that differs from a reference",
     "model.onnx -i x=x.npy --against expected.npz"},
    {"check", check, "Find the nodes that create the first Inf and the first NaN",
     "model.onnx -i x=x.npy --emulate fp16"},
    {"mix", mix, "Write a model that keeps all that it can in a low precision",
     "model.onnx --to fp16 --data samples --min-sqnr 40 -o mixed.onnx"},
    {"extract", extract, "Write some nodes as a reproducer, with their real inputs",
     "model.onnx -i x=x.npy --node conv1 -o case"},
    {"vectors", vectors, "Write C test vectors for integer kernels, from a spec or a node",
     "model.onnx -i x=x.npy --node conv1 -o vectors"},
    {"serve", serve, "Run the jobs that other machines send with --remote",
     "--listen 127.0.0.1:7460"},
    {"completion", completion, "Print the line that has a shell complete verbs and options",
     "bash >> ~/.bashrc"},
});

std::string overview() {
  std::string text =
      "Runs a neural-network graph, and shows which op is slow and which first goes wrong.\n"
      "Usage: opscope VERB MODEL [OPTIONS]\n\n";
  for (const Verb& verb : kVerbs) text += strf("  {:12}{}\n", verb.name, verb.help);
  return text +
         "\n`opscope VERB --help` lists a verb's options, and `opscope --version` gives the "
         "version.\n";
}

/// Answers a shell. Where it prints nothing, that offers files.
void complete() {
  const std::vector<std::string> words = words_to_complete();
  for (const Verb& verb : kVerbs) {
    if (words.size() == 1 && verb.name.starts_with(words[0])) print(strf("{}\n", verb.name));
    if (words.size() < 2 || verb.name != words[0]) continue;
    CommandLine line(words[0], verb.help, words);
    line.only_complete();
    verb.action(line);
  }
}

int dispatch(const std::vector<std::string>& words) {
  const std::string first = words.empty() ? "" : words[0];
  if (first == "--version" || first == "--help" || first == "-h") {
    print(first == "--version" ? strf("opscope {}\n", version()) : overview());
    return 0;
  }
  if (first == "--complete") {
    complete();
    return 0;
  }
  if (first == remote::kWorkerFlag && words.size() == 4) {
    remote::work(words[1] == "native", parse_amount(words[2]), words[3]);
    return 0;
  }
  std::vector<std::string> names;
  for (const Verb& verb : kVerbs) {
    names.emplace_back(verb.name);
    if (verb.name != first) continue;
    CommandLine line(first, verb.help, {words.begin() + 1, words.end()});
    line.example(strf("opscope {} {}", first, verb.example));
    guard_files(true);
    return verb.action(line);
  }
  throw invalid("expected a verb ({}){}", join(names, ", "),
                words.empty() ? "; try opscope --help" : strf(", found '{}'", first));
}

}  // namespace
}  // namespace opscope::command

int main(int argc, char** argv) {
  using opscope::ErrorCode;
  namespace command = opscope::command;
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size then fails a write, like a full disk.
#ifdef M_MXFAST
  mallopt(M_MXFAST, 0);  // Merging glibc's fast bins took a third of the time on a huge graph.
#endif
  command::stop_on_signals();
  std::set_terminate([] {  // Memory can run out where nothing may throw, as in a destructor.
    std::fputs("opscope: error: out of memory, or an internal error\n", stderr);
    std::_Exit(command::kFailure);
  });
  try {
    const int code = command::dispatch({argv + 1, argv + argc});
    command::exit_if_stopped();
    return code;
  } catch (const command::HelpShown&) {
    return 0;
  } catch (...) {
    command::exit_if_stopped();
    const opscope::Error error = opscope::current_error();
    command::notice(std::string("error: ") + error.what());
    const bool input =
        error.code() == ErrorCode::kInvalidInput || error.code() == ErrorCode::kUnsupported;
    return input ? command::kBadInput : command::kFailure;
  }
}
