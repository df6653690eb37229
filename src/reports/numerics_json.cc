// The reports of diff and check, to and from JSON.
#include "reports/report_json.h"
#include "runtime/layout.h"

namespace opscope {

template <class Io>
void fields(Io& io, NodeOutput& it) {
  FIELD(name), FIELD(node), FIELD(op), FIELD(dtype), FIELD(shape), FIELD(recomputed);
  io.if_any("trips", it.trips);
}

template <class Io>
void fields(Io& io, TensorError& it) {
  FIELD(max_abs), FIELD(max_rel), FIELD(index), FIELD(ours), FIELD(theirs);
  FIELD(rel_l2), FIELD(cosine), FIELD(sqnr_db);
}

template <class Io>
void fields(Io& io, TensorDiff& it) {
  fields(io, static_cast<NodeOutput&>(it));
  FIELD(reference), FIELD(verdict), FIELD(rtol), FIELD(error), FIELD(own), FIELD(inherited),
      FIELD(note);
  if (std::max(it.error.index, it.own ? it.own->index : -1) >= element_count(it.shape))
    throw invalid("tensor '{}': expected its error's index within {}", it.name, it.shape);
}

template <class Io>
void fields(Io& io, DiffReport::Divergence& it) {
  FIELD(node), FIELD(tensor), FIELD(row), FIELD(reason), FIELD(suspects);
}

template <class Io>
void fields(Io& io, DiffReport::Output& it) {
  FIELD(name), FIELD(verdict), FIELD(error);
}

template <class Io>
void fields(Io& io, DiffReport::Amplifier& it) {
  FIELD(node), FIELD(op), FIELD(tensor), FIELD(row), FIELD(input_sqnr_db), FIELD(sqnr_db);
}

template <class Io>
void fields(Io& io, DiffReport& it) {
  FIELD(model), FIELD(against), FIELD(outputs), FIELD(first_divergence), FIELD(amplifier);
  FIELD(warnings), FIELD(unmatched), FIELD(only_reference), FIELD(tensors);
  const auto check_row = [&](const char* key, const auto& finding) {
    if (finding && (finding->row < 0 || finding->row >= std::ssize(it.tensors)))
      throw invalid("{}.row: expected a position in 'tensors', found {}", key, finding->row);
  };
  check_row("first_divergence", it.first_divergence);
  check_row("amplifier", it.amplifier);
}

template <class Io>
void fields(Io& io, TensorSensitivity& it) {
  FIELD(name), FIELD(node), FIELD(op), FIELD(kind), FIELD(scale), FIELD(sqnr_db);
  FIELD(output), FIELD(harm);
}

template <class Io>
void fields(Io& io, SensitivityReport& it) {
  FIELD(model), FIELD(quantized), FIELD(tensors);
}

template <class Io>
void fields(Io& io, TensorCheck& it) {
  fields(io, static_cast<NodeOutput&>(it));
  FIELD(stats), FIELD(origin);
}

template <class Io>
void fields(Io& io, CheckReport::Input& it) {
  FIELD(name), FIELD(value), FIELD(stats);
}

template <class Io>
void fields(Io& io, CheckReport::Finding& it) {
  FIELD(node), FIELD(op), FIELD(tensor), FIELD(index), FIELD(position);
  io.if_any("trips", it.trips);
  FIELD(value), FIELD(inputs), FIELD(note), FIELD(fate);
}

template <class Io>
void fields(Io& io, CheckReport& it) {
  FIELD(model), FIELD(first_inf), FIELD(first_nan), FIELD(first_nonfinite);
  FIELD(first_bad_scale), FIELD(warnings), FIELD(tensors);
}

OPSCOPE_JSON_REPORT(DiffReport, "diff", "tensors")
OPSCOPE_JSON_REPORT(SensitivityReport, "sensitivity", "tensors")
OPSCOPE_JSON_REPORT(CheckReport, "check", "tensors")

}  // namespace opscope
