// The table that ends docs/operators.md comes from the registry. With OPSCOPE_WRITE_DOCS set, this
// test rewrites it.
#include <fstream>
#include <iterator>

#include "graph/op_def.h"
#include "kernels/cpu/cpu_kernels.h"
#include "runtime/files.h"
#include "support/helpers.h"

namespace opscope::testing {
namespace {

std::string names_of(const std::vector<Parameter>& list) {
  std::vector<std::string> names;
  names.reserve(list.size());
  for (const Parameter& each : list) {
    const char* mark = each.repeated ? "…" : each.optional ? "?" : "";
    names.push_back(each.name + (each.default_text.empty() ? mark : "=" + each.default_text));
  }
  return join(names, " ");
}

const char* cpu_form(const Op& op) {
  if (op.view) return "view";
  if (op.value) return "constant";
  if (!cpu_kernels().find(op.qualified_name()).empty()) return "fast";
  return op.expand ? "composite" : "reference";
}

std::string op_table() {
  std::string text = "| Op | CPU | Inputs | Attributes |\n| --- | --- | --- | --- |\n";
  for (const Op* op : all_ops()) {
    if (op->custom || op->domain == "tflite") continue;  // docs/tflite.md lists those.
    text += strf("| {} | {} | {} | {} |\n", op->qualified_name(), cpu_form(*op),
                 names_of(op->input_list), names_of(op->attr_list));
  }
  return text;
}

TEST(OpTable, InTheDocsIsTheRegistrys) {
  const std::filesystem::path page = OPSCOPE_OPERATORS_PAGE;
  std::ifstream file(page);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  const std::string expected = text.substr(0, text.find("| Op | CPU |")) + op_table();
  if (std::getenv("OPSCOPE_WRITE_DOCS") != nullptr) return write_file(page, expected);
  EXPECT_EQ(text, expected) << "Run this test with OPSCOPE_WRITE_DOCS=1.";
}

}  // namespace
}  // namespace opscope::testing
