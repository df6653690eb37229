#pragma once

#include <memory>
#include <string>

#include "opscope/numerics.h"
#include "opscope/profile.h"

namespace opscope {

/// A model's graph, with what a report says of each node: its time, its error, or its range.
class GraphView {
 public:
  explicit GraphView(const Model& model);
  GraphView(const Model& model, const Profile& profile);
  GraphView(const Model& model, const DiffReport& report);
  GraphView(const Model& model, const CheckReport& report);

  /// The report's page, with the graph drawn in it.
  std::string to_html() const;

  /// Node data for Model Explorer, and an attachment for Netron. Both go with the model's ONNX
  /// file.
  std::string to_model_explorer() const;
  std::string to_netron() const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace opscope
