// One report from those of many samples.
#pragma once

#include "opscope/numerics.h"

namespace opscope {

/// For a pool of one sample, whose tensor is that far from `reference`.
Pooled pool_of(const std::string& sample, const TensorError& error, const Tensor& reference);

/// Adds another pool and its error. `is_worse` says that its worst sample is the worst of all.
void add_to_pool(Pooled& pool, TensorError& error, const Pooled& more, const TensorError& its_error,
                 bool is_worse);

/// Adds the names that are new.
void add_names(std::vector<std::string>& names, const std::vector<std::string>& more);

// `total` starts empty. Each returns whether this sample is the worst so far.
bool add_sample(DiffReport& total, DiffReport sample, const std::string& name);
bool add_sample(CheckReport& total, CheckReport sample, const std::string& name);

}  // namespace opscope
