#include "formats/json/io.h"
#include "runtimes/steps/kernel_log.h"

namespace opscope {

void read_adapter_steps(const JsonField& runs, KernelLog& log) {
  for (const JsonField& steps : runs.elements()) {
    KernelLog::Run run;
    for (const JsonField& step : steps.elements()) {
      const std::string name = step.at("name").text();
      const int kernel = log.kernel_for(name, [&] {
        ForeignKernel it{name};
        const JsonReader io{step};
        FIELD(op), FIELD(kernel), FIELD(provider), FIELD(precision), FIELD(layers), FIELD(inputs),
            FIELD(outputs);
        return it;
      });
      const double us = step.at("us").real();
      check_not_negative(strf("step '{}': us", name), us);
      run.calls.push_back({kernel, run.us, us, us});
      run.us += us;
    }
    log.runs.push_back(std::move(run));
  }
}

}  // namespace opscope
