#pragma once

namespace opscope::command {

/// Makes Ctrl-C, SIGTERM and SIGHUP end the work with an error, so that unfinished files are
/// removed. Work that has not noticed within a second is cut off.
void stop_on_signals();

/// If one of them has come, dies of it, as a shell expects.
void exit_if_stopped();

}  // namespace opscope::command
