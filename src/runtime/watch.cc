#include "runtime/watch.h"

namespace opscope {

constinit thread_local Watcher* current_watcher = nullptr;

}  // namespace opscope
