#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device.h"
#include "runtime/strided.h"

namespace opscope {

std::shared_ptr<const void> find_or_make_weights(
    std::string format, const std::vector<Constant>& sources,
    const std::function<std::shared_ptr<const void>()>& make);

/// What has been made under this format from these sources, if anything holds it still.
std::shared_ptr<const void> find_weights(const std::string& format,
                                         const std::vector<Constant>& sources);

/// Something costly made from constants, such as packed weights. All plans and executors that ask
/// for the same `format` of the same `sources` share one, which lives as long as any holds it.
/// Threads wait only for the one that they ask for. `format` must tell apart everything else that
/// `make` depends on. A source may be null.
template <class Make>
auto cached_weights(std::string format, const std::vector<Constant>& sources, const Make& make) {
  using Made = decltype(make());
  return std::static_pointer_cast<const Made>(find_or_make_weights(
      std::move(format), sources, [&] { return std::make_shared<const Made>(make()); }));
}

/// While one lives, what its thread asks for is shared by the sources' values, even between models.
/// That takes reading them all.
class SharingByValue {
 public:
  SharingByValue();
  SharingByValue(const SharingByValue&) = delete;
  SharingByValue& operator=(const SharingByValue&) = delete;
  ~SharingByValue();
};

/// A copy of `source` with these compact strides and this dtype, on `device` unless that is null.
Memory store_as(const Strided& source, const Strides& strides, Device* device, DType dtype);

/// The same through the cache. The dtype is the constant's own unless given.
std::shared_ptr<const void> weights_as(const Constant& constant, const Strides& strides,
                                       Device* device, std::optional<DType> dtype = {});

/// A row-major copy through the cache, as a constant.
Constant row_major_weights(const Constant& constant);

}  // namespace opscope
