#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "opscope/opscope.h"
#include "runtime/files.h"
#include "runtime/text.h"
#include "support/cases.h"
#include "support/sketch.h"
#include "support/test_ops.h"

namespace opscope::testing {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

inline Tensor floats(const std::vector<float>& values) {
  return Tensor::from({std::ssize(values)}, values);
}

template <class T = float>
std::vector<T> values(const Tensor& tensor) {
  return {tensor.data<T>().begin(), tensor.data<T>().end()};
}

/// A chain of steps s1, s2, ... that take these times under a SimulatedTime.
inline DebugExecutor spending(const std::vector<int64_t>& nanoseconds) {
  std::string text = "s0 = f32[1]";
  for (std::size_t i = 0; i < nanoseconds.size(); ++i) {
    text += strf(R"(; s{} = Effect(s{}) {{"ns": {}}})", i + 1, i, nanoseconds[i]);
  }
  return Sketch(text).executor();
}

/// The message of the Error that `work` throws, which must have this code.
inline std::string error_from(const std::function<void()>& work,
                              ErrorCode code = ErrorCode::kInvalidInput) {
  try {
    work();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    return error.what();
  }
  return "no error";
}

template <class Report>
const auto& step_named(const Report& report, const std::string& name) {
  for (const auto& step : report.steps) {
    if (step.name == name) return step;
  }
  throw std::out_of_range("no step " + name);
}

inline std::string elision_of(const ReportHeader& report, const std::string& name) {
  for (const ElidedNode& node : report.elided) {
    if (node.name == name) return node.reason;
  }
  return "";
}

struct TemporaryFolder : opscope::TemporaryFolder {
  std::filesystem::path operator/(const std::string& name) const { return path() / name; }
};

}  // namespace opscope::testing
