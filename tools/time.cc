#include "terminal.h"

namespace opscope::command {

int time(CommandLine& line) {
  Setup setup;
  Output output;
  TimingOptions options;
  line.number("--number", "Calls in each repeat (10)", options.number, 1);
  line.number("--repeat", "Repeats for each step (5)", options.repeat, 1);
  line.number("--min-repeat-ms", "Grow --number until a repeat lasts this long",
              options.min_repeat_ms);
  line.enumeration("--mode", {"isolated", "in-order"},
                   "Each step alone (the default), or in graph order", options.mode);
  declare_node(line, "--node", "Time only this node's step", options.node);
  line.number("--cooldown-ms", "Pause after each repeat", options.cooldown_ms);
  line.flag("--cold-cache", "Evict the caches before each call", options.cold_cache);
  line.number("--deadline-ms", "Stop after about this long", options.deadline_ms);
  output.declare(line, {"tvm-json", "tvm-csv"});
  setup.declare(line);
  setup.declare_calls(line);
  setup.declare_remote(line);
  line.parse();
  setup.give_calls(options);
  if (output.is_for_tvm()) setup.expect_one_own_call("--format " + output.format());
  setup.on_own_executor([&](auto& executor) {
    TimingReport report = with_progress(setup.model, "timing", options.progress,
                                        [&] { return executor.run_individual(options); });
    report.seed = setup.seed_used;
    if (output.is_for_tvm()) return output.write_for_tvm(executor, tvm::as_profile(report));
    output.write_report(report);
  });
  return 0;
}

}  // namespace opscope::command
