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
};

constexpr auto kVerbs = std::to_array<Verb>({
    {"inspect", inspect, "Describe a model's inputs, outputs and nodes"},
    {"convert", convert, "Write a model as graph JSON or ONNX"},
    {"run", run, "Run once, and print or save the outputs"},
    {"bench", bench, "Time whole runs, unobserved"},
    {"time", time, "Time each step by itself"},
    {"profile", profile, "Time each step inside whole runs, and say what holds it back"},
    {"report", report, "Show a saved profile in another form"},
    {"compare", compare, "Tell regressions from noise, in two saved profiles or live"},
    {"tune", tune, "Find the fastest CPU kernel for each step"},
    {"dump", dump, "Save intermediate tensors"},
    {"diff", diff, "Find the first node that differs from a reference"},
    {"check", check, "Find the nodes that create the first Inf and the first NaN"},
    {"mix", mix, "Write a model that keeps all that it can in a low precision"},
    {"extract", extract, "Write some nodes as a reproducer, with their real inputs"},
    {"vectors", vectors, "Write C test vectors for integer kernels, from a spec or a node"},
    {"serve", serve, "Run the jobs that other machines send with --remote"},
});

std::string overview() {
  std::string text =
      "Runs a neural-network graph, and shows which op is slow and which first goes wrong.\n"
      "Usage: opscope VERB MODEL [OPTIONS]\n\n";
  for (const Verb& verb : kVerbs) text += strf("  {:9}{}\n", verb.name, verb.help);
  return text +
         "\n`opscope VERB --help` lists a verb's options, and `opscope --version` gives the "
         "version.\n";
}

int dispatch(const std::vector<std::string>& words) {
  const std::string first = words.empty() ? "" : words[0];
  if (first == "--version" || first == "--help" || first == "-h") {
    print(first == "--version" ? strf("opscope {}\n", version()) : overview());
    return 0;
  }
  if (first == remote::kWorkerFlag && words.size() == 3) {
    remote::work(words[1] == "native", parse_amount(words[2]));
    return 0;
  }
  std::vector<std::string> names;
  for (const Verb& verb : kVerbs) {
    names.emplace_back(verb.name);
    if (verb.name != first) continue;
    CommandLine line(first, verb.help, {words.begin() + 1, words.end()});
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
