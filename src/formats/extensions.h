#pragma once

#include <filesystem>
#include <string_view>

namespace opscope {

/// Throws if the name's extension promises some well-known format, unless it is among `own`, such
/// as "json onnx". `content` is what would be written: "graph JSON". Any other name will do.
void check_extension(const std::filesystem::path& path, std::string_view own,
                     std::string_view content);

/// The same for a folder that is yet to be made. `own` are the files that may be asked for instead.
void check_folder_name(const std::filesystem::path& path, std::string_view own = "");

}  // namespace opscope
