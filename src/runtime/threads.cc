#include "runtime/threads.h"

#include <omp.h>
#include <sched.h>

#include <fstream>
#include <set>
#include <string>

#include "runtime/layout.h"
#include "runtime/text.h"

namespace opscope {
namespace {

int physical_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return omp_get_num_procs();
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream(strf("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >>
        siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

}  // namespace

int default_thread_count() {
  static const int count = [] {
    int64_t cores = physical_cores();
    int64_t quota = 0;
    int64_t period = 0;
    if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
      cores = std::min(cores, ceil_div(quota, period));
    }
    return static_cast<int>(std::max<int64_t>(cores, 1));
  }();
  return count;
}

ThreadScope::ThreadScope(int threads) : outer_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
}

ThreadScope::~ThreadScope() { omp_set_num_threads(outer_); }

int thread_count() { return omp_get_max_threads(); }

void run_on_threads(int parts, void (*work)(const void*, int), const void* context) {
  // Always the whole team: libgomp ends and restarts threads when the team's size changes.
#pragma omp parallel
  for (int part = omp_get_thread_num(); part < parts; part += omp_get_num_threads()) {
    work(context, part);
  }
}

}  // namespace opscope
