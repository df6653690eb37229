#include "kernels/weight_cache.h"

#include <future>

#include "support/helpers.h"

namespace opscope::testing {
namespace {

constexpr int kCount = 100;  // Enough to be told apart by address.

std::shared_ptr<const float> packed(const Tensor& weights) {
  return cached_weights("test", {make_constant(weights)}, [&] { return weights.data<float>()[0]; });
}

Tensor all(float value) { return floats(std::vector(kCount, value)); }

TEST(WeightCache, SharesEqualValuesOnlyWhenAskedTo) {
  const auto by_address = packed(all(2));
  EXPECT_NE(packed(all(2)), by_address);
  const SharingByValue sharing;
  const auto by_value = packed(all(2));
  EXPECT_EQ(packed(all(2)), by_value);
  EXPECT_EQ(*packed(all(3)), 3);
}

TEST(WeightCache, IsNotFooledByAnAddressThatComesBack) {
  std::vector<std::shared_ptr<const float>> held;
  std::vector<float> unowned(kCount);
  for (int i = 0; i < 20; ++i) {
    unowned[0] = static_cast<float>(i);
    EXPECT_EQ(*held.emplace_back(packed(all(unowned[0]))), i);
    EXPECT_EQ(*held.emplace_back(packed(Tensor::borrow(DType::kFloat32, {kCount}, unowned.data()))),
              i);
  }
}

TEST(WeightCache, PacksOneWeightWhileAnotherIsBeingPacked) {
  const auto outer = cached_weights("test", {make_constant(all(1))}, [] {
    return *std::async(std::launch::async, [] { return packed(all(2)); }).get();
  });
  EXPECT_EQ(*outer, 2);
}

TEST(WeightCache, TriesAgainAfterAFailure) {
  const Tensor weights = all(4);
  const auto fail = []() -> float { throw std::bad_alloc(); };
  EXPECT_THROW(cached_weights("test", {make_constant(weights)}, fail), std::bad_alloc);
  EXPECT_EQ(*packed(weights), 4);
}

}  // namespace
}  // namespace opscope::testing
