// Keeps one command from writing over a file that it reads, by whatever name. `map_file` reports
// each read here and `OutputFile` each write, so a verb needs no check of its own. The guard is off
// in any other program, which may well load a file and save it again.
#pragma once

#include <filesystem>

namespace opscope {

/// For the rest of the process.
void guard_files(bool on);

/// The file is an input, whether or not it has been opened yet. Throws if it is claimed.
void note_input(const std::filesystem::path& path);

bool is_input(const std::filesystem::path& path);
void expect_not_input(const std::filesystem::path& path);

/// Names an output ahead of the work, so that the clash shows as soon as the file is opened to be
/// read. Throws if it is an input, or is claimed already.
void claim_output(const std::filesystem::path& path);

}  // namespace opscope
