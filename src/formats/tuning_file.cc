#include "formats/tuning_file.h"

#include <nlohmann/json.hpp>

#include "formats/json/field.h"
#include "runtime/errors.h"
#include "runtime/files.h"

namespace opscope {
namespace {

constexpr const char* kFormat = "opscope-tuning";
constexpr int kTuningVersion = 1;

}  // namespace

TuningFile read_tuning(const std::filesystem::path& path) {
  const Bytes content = map_own_file(path);  // `tune` adds to it.
  return within(path.string(), [&] {
    const Json json = parse_json(content.view);
    const JsonField root(json);
    if (root.at("format").text() != kFormat)
      throw root.at("format").expected(strf("\"{}\"", kFormat));
    if (root.at("version").integer() != kTuningVersion)
      throw root.at("version").expected(strf("{}", kTuningVersion));
    root.expect_keys({"format", "version", "choices"});
    TuningFile choices;
    for (const JsonField& choice : root.at("choices").elements()) {
      choice.expect_keys({"cpu", "threads", "step", "kernel"});
      choices[{choice.at("cpu").text(), choice.at("threads").integer(), choice.at("step").text()}] =
          choice.at("kernel").text();
    }
    return choices;
  });
}

void write_tuning(const std::filesystem::path& path, const TuningFile& choices) {
  OrderedJson list = OrderedJson::array();
  for (const auto& [key, kernel] : choices) {
    list.push_back({{"cpu", std::get<0>(key)},
                    {"threads", std::get<1>(key)},
                    {"step", std::get<2>(key)},
                    {"kernel", kernel}});
  }
  write_file(path,
             format_json(
                 {{"format", kFormat}, {"version", kTuningVersion}, {"choices", std::move(list)}}));
}

}  // namespace opscope
