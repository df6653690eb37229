// The reports of diff and check as tables, CSV and pages.
#include <algorithm>
#include <cmath>

#include "formats/dumps/tensor_folder.h"
#include "reports/data_text.h"
#include "reports/page.h"
#include "reports/table.h"
#include "runtime/dtype.h"
#include "runtime/layout.h"
#include "runtime/text.h"

namespace opscope {
namespace {

std::string brief(double value) { return std::isnan(value) ? "" : strf("{:.3g}", value); }
std::string element(double value) { return std::isnan(value) ? "NaN" : strf("{:.7g}", value); }
std::string count_cell(int64_t count) { return count == 0 ? "" : std::to_string(count); }

/// "name@3@0" for call 3 and trip 0.
std::string placed(const std::string& name, const NodeOutput& row) {
  return name_with_trips(name, FolderEntry{.trips = row.trips, .call = row.call}.place());
}

std::string in_call(const std::optional<int64_t>& call) {
  return call ? strf(" in call {}", *call) : "";
}

/// "420 tensors", or "1260 tensors in 3 calls".
template <class Row>
std::string count_rows(const std::vector<Row>& rows) {
  const std::string count = count_of(rows.size(), "tensor");
  return rows.empty() || !rows.back().call
             ? count
             : count + " in " + count_of(*rows.back().call + 1, "call");
}

/// Its node's name, or its own if the node has several outputs. `row` is one of `rows`.
template <class Row>
std::string label_of(const Row& row, const std::vector<Row>& rows) {
  const auto sibling = [&](const Row& other) {
    return other.node == row.node && other.name != row.name;
  };
  const bool several = (&row != &rows.front() && sibling((&row)[-1])) ||
                       (&row != &rows.back() && sibling((&row)[1]));
  return placed(several ? row.name : row.node, row);
}

Columns output_columns() {
  return {{"name"}, {"node"}, {"op"}, {"dtype"}, {"shape"}, {"recomputed"}};
}

Cells output_cells(const NodeOutput& row) {
  return {placed(row.name, row),
          row.node,
          row.op,
          to_string(row.dtype),
          to_string(row.shape),
          row.recomputed ? "true" : "false"};
}

/// The rows that fit, in order: those around `focus` if it is a row, else the highest by `rank`.
template <class Row, class Rank, class MakeCells>
std::string some_rows(Table table, const std::vector<Row>& rows, std::size_t focus,
                      const TableOptions& options, const Rank& rank, const MakeCells& cells) {
  const std::size_t count =
      options.max_rows > 0 ? std::min<std::size_t>(options.max_rows, rows.size()) : rows.size();
  std::vector<const Row*> shown(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) shown[i] = &rows[i];
  if (focus < rows.size()) {
    shown.erase(shown.begin(),
                shown.begin() + std::min(focus - std::min(focus, count / 2), rows.size() - count));
  } else {
    std::stable_sort(shown.begin(), shown.end(),
                     [&](const Row* a, const Row* b) { return rank(*a) > rank(*b); });
  }
  shown.resize(count);
  std::sort(shown.begin(), shown.end());
  for (const Row* row : shown) table.add_row(cells(*row));
  const std::string choice = focus < rows.size() ? "around the finding" : "the largest";
  return table.to_text(options.width) +
         (count < rows.size() ? strf("… {} of {}, {}\n", count, rows.size(), choice) : "") + "\n";
}

std::string in_sample(const std::string& name) { return name.empty() ? "" : " of sample " + name; }

Columns pool_columns() {
  return {
      {"worst_sample"}, {"min_sqnr_db", true}, {"max_sqnr_db", true}, {"min", true}, {"max", true}};
}

Cells pool_cells(const std::optional<Pooled>& pool) {
  if (!pool) return Cells(pool_columns().size());
  return {pool->worst_sample, number_cell(pool->min_sqnr_db), number_cell(pool->max_sqnr_db),
          number_cell(pool->min), number_cell(pool->max)};
}

/// The worst few.
std::string describe_outputs(std::vector<DiffReport::Output> outputs, int width) {
  constexpr std::size_t kMostShown = 5;
  const auto rank = [](const DiffReport::Output& output) {
    return std::pair(output.error && output.verdict != "excused",
                     output.error ? output.error->max_rel : 0);
  };
  std::stable_sort(outputs.begin(), outputs.end(),
                   [&](const auto& a, const auto& b) { return rank(a) > rank(b); });
  std::string text;
  for (std::size_t i = 0; i < std::min(outputs.size(), kMostShown); ++i) {
    const DiffReport::Output& output = outputs[i];
    std::string error = output.error ? "the same" : "not compared";
    if (output.error && output.error->max_abs != 0) {
      error = strf("max abs {}, max rel {}, SQNR {} dB; {}", brief(output.error->max_abs),
                   brief(output.error->max_rel), decibels(output.error->sqnr_db),
                   output.verdict == "ok"        ? "within tolerance"
                   : output.verdict == "excused" ? "excused"
                                                 : "over tolerance");
    }
    text += wrapped(strf("Output '{}': {}", output.name, error), width);
  }
  if (outputs.size() <= kMostShown) return text;
  return text + strf("… and {} more outputs, none worse\n", outputs.size() - kMostShown);
}

/// Why rows that are no finding are none. Those with the same note share a line.
std::string describe_notes(const std::vector<TensorDiff>& rows, int width) {
  constexpr std::size_t kMostShown = 5;
  Cells notes;
  std::map<std::string, Cells> names;
  for (const TensorDiff& row : rows) {
    if (row.note.empty() || (row.verdict != "ok" && row.verdict != "excused")) continue;
    if (names[row.note].empty()) notes.push_back(row.note);
    names[row.note].push_back(label_of(row, rows));
  }
  std::string text;
  for (std::size_t i = 0; i < std::min(notes.size(), kMostShown); ++i)
    text += wrapped(strf("Note on {}: {}", quoted_list(names[notes[i]], 2), notes[i]), width);
  if (notes.size() <= kMostShown) return text;
  return text + strf("… and {} more notes, which JSON and CSV have\n", notes.size() - kMostShown);
}

std::string describe_amplifier(const std::optional<DiffReport::Amplifier>& it, int width) {
  if (!it) return "";
  return wrapped(strf("Amplifies most: node '{}' ({}) takes the SQNR from {} dB to {} dB", it->node,
                      it->op, decibels(it->input_sqnr_db), decibels(it->sqnr_db)),
                 width);
}

std::string describe_layers(const std::vector<DiffReport::Layer>& layers, int width) {
  constexpr std::size_t kMostShown = 3;
  std::string text =
      layers.empty() ? "" : "Hurt most by quantized weights, by the SQNR of their own error:\n";
  for (const DiffReport::Layer& layer :
       std::span(layers).first(std::min(layers.size(), kMostShown)))
    text += wrapped(strf("  {} dB in node '{}'", decibels(layer.sqnr_db), layer.node), width);
  return text;
}

std::string describe_generation(const std::optional<DiffReport::Generation>& it, int width) {
  if (!it) return "";
  return wrapped(
      strf("Logits: KL divergence {} (at most {}); {:.1f}% of top tokens are equal{}",
           brief(it->kl_divergence), brief(it->max_kl_divergence), 100 * it->equal_top_tokens,
           it->first_different_token
               ? strf(", and the first that differs is token {}", *it->first_different_token)
               : ""),
      width);
}

std::string describe_divergence(const DiffReport& report, int width) {
  if (!report.first_divergence) {
    const bool excused =
        std::any_of(report.tensors.begin(), report.tensors.end(),
                    [](const TensorDiff& row) { return row.verdict == "excused"; });
    return strf("No divergence: every matched tensor is within tolerance{}.\n",
                excused ? ", or excused" : "");
  }
  const DiffReport::Divergence& first = *report.first_divergence;
  const TensorDiff& row = report.tensors.at(first.row);
  const std::string place = row.verdict == "unknown"
                                ? "source unknown, seen" + in_call(first.call)
                                : strf("node '{}'{},", first.node, in_call(first.call));
  std::string text = wrapped(
      strf("First divergence: {} in tensor '{}' {}{}", place, name_with_trips(row.name, row.trips),
           TensorType{row.dtype, row.shape}, in_sample(row.pooled ? row.pooled->worst_sample : "")),
      width);
  if (const TensorError& error = row.error; error.index >= 0) {
    text += wrapped(
        strf("  At {} it is {}, and the reference's is {}.", position_of(error.index, row.shape),
             element(error.ours), element(error.theirs)),
        width);
  }
  if (row.own) {
    text += wrapped(
        strf("  Its own error is {} ({} relative, against a tolerance of {:g}); it inherited {}.",
             brief(row.own->max_abs), brief(row.own->max_rel), row.rtol, brief(row.inherited)),
        width);
  }
  if (first.nodes.size() > 1 && first.suspects.empty()) {
    text += wrapped(strf("  It lies in {} with no tensor to be had between them: {}.",
                         count_of(first.nodes.size(), "node"), quoted_list(first.nodes, 4)),
                    width);
  }
  if (!first.suspects.empty()) {
    text += wrapped(strf("  It may be any of {}: {}.", count_of(first.suspects.size(), "node"),
                         quoted_list(first.suspects, 3)),
                    width);
  }
  return first.reason.empty() ? text : text + wrapped("  Note: " + first.reason, width);
}

std::string describe_finding(std::string_view kind,
                             const std::optional<CheckReport::Finding>& finding, int width,
                             bool some_discarded = false) {
  if (!finding) {
    return strf("No node creates {}{}.\n", kind == "Inf" ? "an Inf" : "a NaN",
                some_discarded ? " that an output depends on" : "");
  }
  std::string text = wrapped(
      strf("First {}: node '{}' ({}){}, in tensor '{}' at {}{}", kind, finding->node, finding->op,
           in_call(finding->call), name_with_trips(finding->tensor, finding->trips),
           finding->position, in_sample(finding->sample)),
      width);
  for (const CheckReport::Input& input : finding->inputs) {
    const TensorStats& stats = input.stats;
    Cells facts;
    if (!std::isnan(input.value)) facts.push_back(element(input.value) + " there");
    if (!std::isnan(stats.min))
      facts.push_back(strf("finite from {} to {}", element(stats.min), element(stats.max)));
    if (stats.infs > 0) facts.push_back(count_of(stats.infs, "Inf"));
    if (stats.nans > 0) facts.push_back(count_of(stats.nans, "NaN"));
    text += wrapped(strf("  Input '{}': {}", input.name, join(facts, "; ")), width);
  }
  if (finding->fate == "hidden") text += "  Later nodes hide it in finite values.\n";
  if (finding->fate == "discarded")
    text += "  It is an overflow, though no output depends on it.\n";
  return finding->note.empty() ? text : text + wrapped("  Note: " + finding->note, width);
}

std::string listed(std::string_view what, const std::vector<std::string>& names, int width) {
  return names.empty()
             ? ""
             : wrapped(strf("{} ({}): {}", what, names.size(), quoted_list(names, 3)), width);
}

}  // namespace

std::string DiffReport::to_table(const TableOptions& options) const {
  const Table table(
      joined<Table::Column>({{"node", false, 28},
                             {"op", false, 10},
                             {"max abs", true},
                             {"max rel", true, 0, 4},
                             {"cosine", true, 0, 1},
                             {"SQNR dB", true, 0, 2},
                             {"own", true},
                             {"inherited", true, 0, 3},
                             {"verdict"}},
                            data ? Columns{{"worst sample", false, 12, 5}} : Columns()));
  return describe_data(data, options.width) + describe_outputs(outputs, options.width) +
         wrapped(strf("{} compared with {}", count_rows(tensors), against), options.width) + "\n" +
         some_rows(
             table, tensors, first_divergence ? first_divergence->row : SIZE_MAX, options,
             [](const TensorDiff& row) { return row.note.empty() ? row.error.max_rel : 0; },
             [this](const TensorDiff& row) -> Cells {
               return joined<std::string>(
                   {label_of(row, tensors), row.op, brief(row.error.max_abs),
                    brief(row.error.max_rel),
                    std::isnan(row.error.cosine) ? "" : strf("{:.6f}", row.error.cosine),
                    std::isnan(row.error.sqnr_db) ? "" : strf("{:.1f}", row.error.sqnr_db),
                    row.own ? brief(row.own->max_abs) : "", brief(row.inherited), row.verdict},
                   data ? Cells{pool_cells(row.pooled)[0]} : Cells());
             }) +
         listed("Not in the reference", unmatched, options.width) +
         listed("Only in the reference", only_reference, options.width) +
         describe_notes(tensors, options.width) + warning_lines(warnings, options.width) +
         describe_amplifier(amplifier, options.width) +
         describe_layers(worst_layers, options.width) +
         describe_generation(generation, options.width) + describe_divergence(*this, options.width);
}

std::string DiffReport::to_csv() const {
  Columns columns = joined(output_columns(), {{"reference"}, {"verdict"}, {"note"}});
  for (const char* title : {"rtol", "max_abs", "max_rel", "index", "rel_l2", "cosine", "sqnr_db",
                            "own_max_abs", "own_max_rel", "inherited"}) {
    columns.push_back({title, true});
  }
  Table table(data ? joined(columns, pool_columns()) : columns);
  for (const TensorDiff& row : tensors) {
    Cells cells = joined(output_cells(row), {row.reference, row.verdict, row.note});
    const TensorError& error = row.error;
    for (const double value :
         {row.rtol, error.max_abs, error.max_rel, static_cast<double>(error.index), error.rel_l2,
          error.cosine, error.sqnr_db, row.own ? row.own->max_abs : NAN,
          row.own ? row.own->max_rel : NAN, row.inherited}) {
      cells.push_back(number_cell(value));
    }
    table.add_row(data ? joined(cells, pool_cells(row.pooled)) : std::move(cells));
  }
  return table.to_csv();
}

std::string DiffReport::to_html() const { return html_page("diff.js", to_json()); }

std::string SensitivityReport::to_table(const TableOptions& options) const {
  const bool by_layer = !tensors.empty() && tensors[0].kind == "layer";
  const bool has_many = data && data->samples > 1;
  Columns columns{{by_layer ? "layer" : "tensor", false, 30}};
  if (!by_layer) columns.push_back({"kind"});
  columns = joined(columns, {{"op", false, 10, 3},
                             {"scale", true, 0, 1},
                             {"own SQNR dB", true, 0, by_layer ? 1 : 0},
                             {"output SQNR dB", true},
                             {"output max abs", true, 0, 4}});
  if (has_many) columns = joined(columns, {{"at worst", true}, {"in sample", false, 12, 2}});
  Table table(columns);
  for (const TensorSensitivity& row : tensors) {
    Cells cells = by_layer ? Cells{row.node} : Cells{row.name, row.kind};
    cells = joined(cells, {row.op, by_layer || dtype ? "" : brief(row.scale),
                           by_layer ? "" : decibels(row.sqnr_db), decibels(row.harm.sqnr_db),
                           brief(row.harm.max_abs)});
    if (has_many && row.pooled)
      cells = joined(cells, {decibels(row.pooled->min_sqnr_db), row.pooled->worst_sample});
    table.add_row(std::move(cells));
  }
  return describe_data(data, options.width) +
         wrapped(strf("{} {} one at a time, {}; the most harmful first",
                      count_of(tensors.size(), by_layer ? "layer" : "tensor"),
                      dtype ? "rounded" : "quantized",
                      dtype               ? strf("to {}", *dtype)
                      : quantized.empty() ? "to 8 bits"
                                          : "as in " + quantized),
                 options.width) +
         "\n" + table.to_text(options.width, options.max_rows);
}

std::string SensitivityReport::to_csv() const {
  const Columns columns{{"name"},
                        {"node"},
                        {"op"},
                        {"kind"},
                        {"output"},
                        {"scale", true},
                        {"sqnr_db", true},
                        {"output_sqnr_db", true},
                        {"output_max_abs", true}};
  const bool has_many = data && !data->path.empty();
  Table table(has_many ? joined(columns, pool_columns()) : columns);
  for (const TensorSensitivity& row : tensors) {
    const Cells cells{row.name,
                      row.node,
                      row.op,
                      row.kind,
                      row.output,
                      number_cell(row.scale),
                      number_cell(row.sqnr_db),
                      number_cell(row.harm.sqnr_db),
                      number_cell(row.harm.max_abs)};
    table.add_row(has_many ? joined(cells, pool_cells(row.pooled)) : cells);
  }
  return table.to_csv();
}

std::string CheckReport::to_table(const TableOptions& options) const {
  std::size_t focus = SIZE_MAX;
  std::map<std::string, Cells> by_origin;
  Cells too_large;
  TensorStats discarded;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const TensorCheck& row = tensors[i];
    if (first_nonfinite && row.name == first_nonfinite->tensor &&
        row.trips == first_nonfinite->trips && row.call == first_nonfinite->call)
      focus = i;
    by_origin[row.origin].push_back(row.call ? placed(row.name, row) : row.name);
    if (row.origin == "discarded") {
      discarded.infs += row.stats.infs;
      discarded.nans += row.stats.nans;
    }
    if (row.stats.float16_overflows > 0)
      too_large.push_back(row.call ? placed(row.name, row) : row.name);
  }
  const Table table({{"node", false, 26},
                     {"op", false, 10},
                     {"min", true},
                     {"max", true},
                     {"mean", true, 0, 3},
                     {"deviation", true, 0, 4},
                     {"zeros", true, 0, 2},
                     {"subnormals", true, 0, 1},
                     {"Infs", true},
                     {"NaNs", true},
                     {"origin", false, 0, 5}});
  return describe_data(data, options.width) + strf("{} checked\n\n", count_rows(tensors)) +
         some_rows(
             table, tensors, focus, options,
             [](const TensorCheck& row) {
               return is_float(row.dtype) ? std::fmax(row.stats.max, 0) : 0;
             },
             [this](const TensorCheck& row) -> Cells {
               const TensorStats& stats = row.stats;
               return {label_of(row, tensors),
                       row.op,
                       brief(stats.min),
                       brief(stats.max),
                       brief(stats.mean),
                       brief(stats.deviation),
                       count_cell(stats.zeros),
                       count_cell(stats.subnormals),
                       count_cell(stats.infs),
                       count_cell(stats.nans),
                       row.origin};
             }) +
         listed("Supplied infinities or NaNs, such as masks", by_origin["supplied"],
                options.width) +
         listed("NaNs that are guarded by IsNaN and Where", by_origin["guarded"], options.width) +
         listed("Infs or NaNs that are discarded before any output", by_origin["discarded"],
                options.width) +
         (by_origin["created"].size() > 1
              ? listed("Tensors in which one is created", by_origin["created"], options.width)
              : "") +
         listed("Would overflow float16", too_large, options.width) +
         warning_lines(warnings, options.width) +
         (first_bad_scale ? describe_finding("bad scale", first_bad_scale, options.width) : "") +
         describe_finding("Inf", first_inf, options.width, discarded.infs > 0) +
         describe_finding("NaN", first_nan, options.width, discarded.nans > 0);
}

std::string CheckReport::to_csv() const {
  Columns columns = joined(output_columns(), {{"origin"}});
  for (const char* title : {"min", "max", "mean", "deviation", "zeros", "subnormals", "infs",
                            "nans", "float16_overflows"})
    columns.push_back({title, true});
  if (data) columns.push_back({"worst_sample"});
  Table table(columns);
  for (const TensorCheck& row : tensors) {
    const TensorStats& s = row.stats;
    Cells cells = joined(output_cells(row), {row.origin});
    for (const double value : {s.min, s.max, s.mean, s.deviation})
      cells.push_back(number_cell(value));
    for (const int64_t count : {s.zeros, s.subnormals, s.infs, s.nans, s.float16_overflows})
      cells.push_back(std::to_string(count));
    if (data) cells.push_back(row.worst_sample);
    table.add_row(std::move(cells));
  }
  return table.to_csv();
}

std::string CheckReport::to_html() const { return html_page("check.js", to_json()); }

}  // namespace opscope
