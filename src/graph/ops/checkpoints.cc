// The ops of the domain "opscope" that write and read checkpoints.
#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

void check_dir(const AttributeReader& attrs) {
  const std::string dir = attrs.text("dir");
  if (dir.empty() || dir.find('\0') != std::string::npos)
    throw invalid("attribute 'dir': expected a folder's name, found '{}'", dir);
}

// Any outputs are copies of the inputs.
DTypes save_dtypes(const TypeContext& op) {
  check_dir(op.attrs);
  for (const char* name : {"start", "keep_last"}) {
    check_not_negative(strf("attribute '{}'", name), static_cast<double>(op.attrs.integer(name)));
  }
  return input_dtypes(op);
}

Shapes save_shapes(const OpContext& op) {
  return op.node->outputs.empty() ? Shapes{{0}} : input_shapes(op);
}

DTypes load_dtypes(const TypeContext& op) {
  check_dir(op.attrs);
  for (const char* name : {"names", "dtypes"}) {
    if (!op.attrs.has(name) || std::ssize(op.attrs.texts(name)) == op.output_count) continue;
    throw invalid("attribute '{}': expected one for each of {}, found {}", name,
                  count_of(op.output_count, "output"), op.attrs.texts(name).size());
  }
  DTypes dtypes;
  for (const std::string& name : op.attrs.texts("dtypes")) dtypes.push_back(parse_dtype(name));
  dtypes.resize(op.output_count, DType::kFloat32);
  return dtypes;
}

}  // namespace

void define_checkpoint_ops(OpDefs& ops) {
  ops.push_back({.name = "checkpoint_save",
                 .domain = kOwnDomain,
                 .signature = "inputs*:any -> outputs?*:any",
                 .attrs = "dir:string overwrite:int=0 start:int=0 keep_last:int=0",
                 .shapes = save_shapes,
                 .dtypes = save_dtypes,
                 .flops = no_flops,
                 .has_side_effects = true});
  ops.push_back({.name = "checkpoint_load",
                 .domain = kOwnDomain,
                 .signature = "-> outputs*:any",
                 .attrs = "dir:string names?:strings dtypes?:strings",
                 .dtypes = load_dtypes,
                 .flops = no_flops});
}

}  // namespace opscope
