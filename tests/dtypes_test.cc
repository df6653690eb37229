// Every op in every dtype that it takes. tests/python/test_ops.py judges the reference kernels.
#include <set>

#include "graph/op_def.h"
#include "runtime/dtype.h"
#include "support/helpers.h"

namespace opscope::testing {
namespace {

class EveryOp : public ::testing::TestWithParam<int> {};

TEST_P(EveryOp, HasACaseThatMatchesTheReference) {
  const auto dtype = static_cast<DType>(GetParam());
  // Kernels that work in float32 and in float64 may round to neighbouring 16-bit values.
  const double tolerance = dtype == DType::kBFloat16  ? 0x1p-7
                           : dtype == DType::kFloat16 ? 0x1p-10
                                                      : 2e-5;
  std::set<std::string> covered;
  for (const Case& test : cases_of_dtype(dtype)) {
    EXPECT_EQ(check_case(test, {.threads = 2}, tolerance), "") << test.sketch;
    if (test.name.ends_with("_T")) covered.insert(ops_in(test)[0]);
  }
  for (const Op* op : all_ops()) {
    const bool takes = (op->types & only(dtype)) != 0 &&
                       std::any_of(op->input_list.begin(), op->input_list.end(),
                                   [](const Parameter& input) { return input.type == "T"; });
    const std::string name = op->qualified_name();
    EXPECT_TRUE(!takes || !needs_cases(*op) || covered.contains(name))
        << name << " needs a line of one node that holds in " << to_string(dtype);
  }
}

INSTANTIATE_TEST_SUITE_P(DTypes, EveryOp, ::testing::Range(0, kDTypeCount), [](const auto& each) {
  return to_string(static_cast<DType>(each.param));
});

}  // namespace
}  // namespace opscope::testing
