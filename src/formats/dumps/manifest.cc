#include <nlohmann/json.hpp>

#include "formats/dumps/tensor_folder.h"
#include "formats/json/io.h"

namespace opscope {
namespace {

constexpr int kVersion = 1;
constexpr std::string_view kFormatPrefix = "opscope-";

OrderedJson tensor_json(const FolderEntry& it) {
  JsonWriter io;
  FIELD(name), FIELD(node);
  if_any(io, "file", it.file);
  io("dtype", it.type.dtype);
  io("shape", it.type.shape);
  FIELD(recomputed);
  if (it.call) FIELD(call);
  if (!it.trips.empty()) io("trip", it.trips.back());
  if (it.trips.size() > 1) FIELD(trips);
  if (it.replaced) FIELD(replaced);
  if (it.stats) FIELD(stats);
  if_any(io, "xxh3", it.checksum);
  return std::move(io.object);
}

FolderEntry parse_entry(const JsonField& field) {
  FolderEntry it;
  const JsonReader io{field};
  FIELD(name), FIELD(node), FIELD(file), FIELD(recomputed), FIELD(replaced), FIELD(stats);
  io("dtype", it.type.dtype);
  io("shape", it.type.shape);
  io("xxh3", it.checksum);
  if (const std::optional<JsonField> trip = field.find("trip")) it.trips = {trip->integer()};
  FIELD(trips), FIELD(call);
  return it;
}

}  // namespace

std::string Manifest::to_json() const {
  OrderedJson root{{"format", std::string(kFormatPrefix) + kind},
                   {"version", kVersion},
                   {"tensors", OrderedJson::array()}};
  for (const FolderEntry& entry : tensors) root["tensors"].push_back(tensor_json(entry));
  for (const FolderEntry& entry : files)
    root["files"].push_back({{"file", entry.file}, {"xxh3", entry.checksum}});
  return format_json(root);
}

Manifest Manifest::parse(std::string_view text) {
  const Json json = parse_json(text);
  const JsonField root(json);
  const std::string format = root.at("format").text();
  if (!format.starts_with(kFormatPrefix))
    throw root.at("format").expected("a dump or a checkpoint of opscope's");
  if (root.at("version").integer() != kVersion)
    throw root.at("version").expected(strf("{}, which this opscope reads", kVersion));
  Manifest manifest{format.substr(kFormatPrefix.size())};
  for (const JsonField& field : root.at("tensors").elements())
    manifest.tensors.push_back(parse_entry(field));
  for (const JsonField& field : root.elements("files"))
    manifest.files.push_back(parse_entry(field));
  return manifest;
}

std::vector<int64_t> FolderEntry::place() const {
  std::vector<int64_t> all = trips;
  if (call) all.insert(all.begin(), *call);
  return all;
}

std::string name_with_trips(const std::string& name, const std::vector<int64_t>& trips) {
  std::string text = name;
  for (const int64_t trip : trips) text += strf("@{}", trip);
  return text;
}

}  // namespace opscope
