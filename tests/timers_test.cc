// Named timers and timelines.
#include <cmath>
#include <sstream>
#include <thread>

#include "support/helpers.h"
#include "support/simulated_gpu.h"

namespace opscope::testing {
namespace {

void spend_us(Timer& timer, std::initializer_list<int> durations) {
  for (const int us : durations) {
    const TimerScope scope(timer);
    Clock::current().sleep_ns(int64_t{1000} * us);
  }
}

TEST(Timers, SkipTheWarmUpAndKeepAWindow) {
  const SimulatedTime time;
  Timers timers;
  Timer& timer = timers.timer("t", {.skip_first = 2, .window = 3});
  spend_us(timer, {900, 800, 1, 2, 3, 4});
  EXPECT_THAT(timer.summary().samples_us, ElementsAre(2, 3, 4));
  EXPECT_EQ(timer.summary().calls, 4);
  EXPECT_EQ(timer.summary().total_us, 10);
  timers.reset();
  spend_us(timers["t"], {900, 800, 5});
  EXPECT_THAT(timer.summary().samples_us, ElementsAre(5));
  EXPECT_THAT(error_from([&] { timers.timer("t", {}); }), HasSubstr("other options"));
}

TEST(Timers, NestAndRefuseAStopWithoutAStart) {
  SimulatedTime time;
  Timers timers;
  Timer& timer = timers["t"];
  timer.start();
  spend_us(timer, {2});
  time.ns += 5000;
  EXPECT_EQ(timer.stop(), 7);
  timer.start();
  timer.cancel();
  EXPECT_THAT(error_from([&] { timer.stop(); }), HasSubstr("'t' cannot be stopped"));
  EXPECT_THAT(error_from([&] { timer.cancel(); }), HasSubstr("has not started"));
  EXPECT_THAT(timer.summary().samples_us, ElementsAre(2, 7));
}

TEST(Timers, TakeNoSampleFromAScopeThatAnExceptionLeaves) {
  const SimulatedTime time;
  Timers timers;
  struct CleanUp {
    Timer& timer;
    ~CleanUp() { spend_us(timer, {3}); }
  };
  const auto fail = [&] {
    const CleanUp clean_up{timers["clean-up"]};
    const TimerScope scope(timers["t"]);
    throw std::runtime_error("failed");
  };
  EXPECT_THROW(fail(), std::runtime_error);
  EXPECT_EQ(timers["t"].summary().calls, 0);
  EXPECT_EQ(timers["clean-up"].summary().calls, 1);
}

TEST(Timers, ReadNoClockWhenOff) {
  SimulatedTime time;
  time.read_cost_ns = 1;
  Timers timers;
  timers["a"].set_enabled(false);
  timers.set_enabled(false);
  spend_us(timers["b"], {0});
  timers.set_enabled(true);
  spend_us(timers["a"], {0});
  EXPECT_EQ(time.ns, 0);
  EXPECT_TRUE(timers["b"].enabled());
  timers["a"].start();
  timers["a"].set_enabled(true);
  EXPECT_TRUE(std::isnan(timers["a"].stop()));
}

TEST(Timers, ReportByTotalTimeAndThenCallTheHooks) {
  const SimulatedTime time;
  Timers timers;
  spend_us(timers["a"], {5});
  spend_us(timers["b"], {3, 3});
  std::string saved;
  timers.add_hook([&](const TimerReport& report) {
    saved = report.to_json();
    timers.reset();
  });
  std::ostringstream out;
  timers.report(out);
  EXPECT_LT(out.str().find("\nb "), out.str().find("\na "));
  EXPECT_THAT(TimerReport::from_json(saved).timers[0].samples_us, ElementsAre(3, 3));
  timers.set_quiet(true);
  out.str("");
  timers.report(out);
  EXPECT_EQ(out.str(), "");
  EXPECT_EQ(TimerReport::from_json(saved).timers[0].calls, 0);
}

TEST(Timers, PairEachThreadsOwnStartsAndStops) {
  Timers timers;
  const auto work = [&](int us) {
    const SimulatedTime time;
    for (int i = 0; i < 500; ++i) spend_us(timers["t"], {us});
  };
  {
    const std::jthread first(work, 1);
    const std::jthread second(work, 10);
  }
  EXPECT_EQ(timers["t"].summary().total_us, 5500);
  EXPECT_EQ(timers["t"].summary().calls, 1000);
}

TEST(Timers, WaitForADeviceAndMarkARange) {
  SimulatedGpu::install();
  Timers timers({.synchronize = true, .nvtx = true, .device = "sim"});
  spend_us(timers["t"], {0});
  EXPECT_EQ(SimulatedGpu::latest().counts["waits for all"], 2);
  EXPECT_THAT(SimulatedGpu::latest().ranges, ElementsAre("t"));
}

TEST(Timeline, HasTimersAroundTheStepsOfARealRun) {
  SimulatedTime time;
  Timers timers;
  Timeline timeline;
  timers.record_into(&timeline);
  DebugExecutor executor = spending({2000, 3000});
  {
    const TimerScope frame(timers["frame"]);
    spend_us(timers["decode"], {1});
    executor.trace(timeline);
  }
  std::vector<std::string> seen;
  for (const Span& span : timeline.spans())
    seen.push_back(strf("{} {}+{}", span.name, span.start_us, span.duration_us));
  EXPECT_THAT(seen, ElementsAre("frame 0+6", "decode 0+1", "run 1+5", "s1 1+2", "s2 3+3"));
  EXPECT_EQ(time.real_calls["s1"], 1);
}

}  // namespace
}  // namespace opscope::testing
