#include "runtime/threads.h"

#include <omp.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "runtime/cgroups.h"
#include "runtime/text.h"

namespace opscope {
namespace {

/// Where OpenMP binds threads, it has tied this one to the first of its places, so the thread's own
/// affinity no longer tells where a team may run.
cpu_set_t usable_cpus() {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  const omp_proc_bind_t binding = omp_get_proc_bind();
  const bool spreads = binding == omp_proc_bind_true || binding == omp_proc_bind_close ||
                       binding == omp_proc_bind_spread;
  for (int place = 0; spreads && place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    for (const int id : ids) CPU_SET(id, &cpus);
  }
  if (CPU_COUNT(&cpus) == 0) sched_getaffinity(0, sizeof(cpus), &cpus);
  return cpus;
}

int physical_cores() {
  const cpu_set_t allowed = usable_cpus();
  if (CPU_COUNT(&allowed) == 0) return omp_get_num_procs();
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
  static const int count =
      static_cast<int>(std::min<int64_t>({physical_cores(), omp_get_thread_limit(), cpu_quota()}));
  return count;
}

int thread_id() { return static_cast<int>(syscall(SYS_gettid)); }

void unbind_thread() {
  const cpu_set_t cpus = usable_cpus();
  sched_setaffinity(0, sizeof(cpus), &cpus);
}

ThreadScope::ThreadScope(int threads, IsaSet cap)
    : outer_(omp_get_max_threads()), outer_cap_(std::exchange(isa_cap(), cap)) {
  omp_set_num_threads(threads);
}

ThreadScope::~ThreadScope() {
  omp_set_num_threads(outer_);
  isa_cap() = outer_cap_;
}

int thread_count() { return omp_get_max_threads(); }

void run_on_threads(int parts, void (*work)(const void*, int), const void* context) {
  const IsaSet cap = isa_cap();
  // Always the whole team: libgomp ends and restarts threads when the team's size changes.
#pragma omp parallel
  for (int part = omp_get_thread_num(); part < parts; part += omp_get_num_threads()) {
    const IsaSet own = std::exchange(isa_cap(), cap);
    work(context, part);
    isa_cap() = own;
  }
}

}  // namespace opscope
