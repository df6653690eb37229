// One case of a spec.
#pragma once

#include "formats/json/field.h"
#include "vectors/golden.h"

namespace opscope {

struct SpecContext {
  std::filesystem::path spec_folder;  ///< What the names of data files are relative to.
  std::filesystem::path output;       ///< Where the cases' folders are.
  std::uint64_t seed;
  const SpecVectorOptions& options;
};

/// Whether a substitution of this name sets that key, in a case of this op.
bool is_case_key(const std::string& key, const Json& op);

/// Reads the case and any data that its folder keeps, and writes nothing.
Golden golden_from_spec(const JsonField& field, const SpecContext& context);

}  // namespace opscope
