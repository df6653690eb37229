#include "debug/numerics/conclusion.h"

#include <cmath>

#include "debug/numerics/live_values.h"
#include "debug/numerics/renames.h"

namespace opscope {
namespace {

constexpr double kLeastLossDb = 10;

/// Only the loss between these counts. Above a tenth of the tolerance an error is plain rounding,
/// whose size is luck; and ten times the signal is as wrong as a tensor can be.
constexpr double kRoundingMarginDb = 20;
constexpr double kAllNoiseDb = -20;

std::vector<DiffReport::Output> outputs_of(const std::vector<TensorDiff>& rows,
                                           const std::vector<RowFacts>& facts,
                                           const ResolvedGraph& graph, const DiffOptions& options) {
  std::map<ValueId, const TensorDiff*> by_id;
  std::map<std::string, const TensorDiff*> by_reference;  // A quantized tensor may stand for one.
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (facts[i].id == kNone) continue;
    by_id[facts[i].id] = by_reference[rows[i].reference] = &rows[i];
  }
  std::vector<DiffReport::Output> outputs;
  for (const ValueId id : graph.outputs) {
    DiffReport::Output& output = outputs.emplace_back(DiffReport::Output{graph.values[id].name});
    const TensorDiff* row = by_id[id] ? by_id[id] : by_reference[renamed(output.name, options)];
    if (!row) continue;
    output.error = row->error;
    output.verdict = row->verdict;
  }
  return outputs;
}

std::optional<DiffReport::Amplifier> amplifier_in(const std::vector<TensorDiff>& rows,
                                                  const std::vector<RowFacts>& facts) {
  std::optional<DiffReport::Amplifier> most;
  double most_loss = kLeastLossDb;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const TensorDiff& row = rows[i];
    const double given = facts[i].input_sqnr_db;
    const double left = sqnr_or_worst(row.error);
    const bool is_inherited = (row.verdict == "ok" || row.verdict == "inherited") &&
                              !(row.own && row.own->sqnr_db < left + kLeastLossDb);
    if (!is_inherited || given == INFINITY) continue;
    const double loss =
        std::min(given, facts[i].precision_db + kRoundingMarginDb) - std::max(left, kAllNoiseDb);
    if (loss <= most_loss) continue;
    most_loss = loss;
    most = {row.node, row.op, row.name, static_cast<int64_t>(i), given, left};
  }
  return most;
}

/// The tensor's node, and those that lead to it through gaps.
std::vector<std::string> suspects_for(ValueId id, const ResolvedGraph& graph,
                                      const std::set<ValueId>& gaps) {
  std::vector<bool> stops(graph.values.size(), true);
  stops[id] = false;
  for (const ValueId gap : gaps) stops[gap] = false;
  const std::vector<bool> behind = graph.ancestors({id}, stops);
  std::vector<std::string> names;
  for (const NodeId each : graph.order) {
    const std::vector<ValueId>& outputs = graph.nodes[each].outputs;
    if (std::any_of(outputs.begin(), outputs.end(),
                    [&](ValueId output) { return behind[output] && !stops[output]; }))
      names.push_back(graph.nodes[each].name);
  }
  return names;
}

std::string how_to_get_more(const DiffReport& report) {
  return strf(
      "To narrow it down, compare with a reference that holds intermediate tensors: the other "
      "model itself, a folder from `opscope dump`, or --against onnxruntime{}",
      report.only_reference.empty() ? "" : ". --map pairs tensors that have other names there");
}

std::string adding_up(const std::vector<TensorDiff>& rows, int64_t last) {
  const auto own_error = [](const TensorDiff& row) { return row.own ? row.own->max_rel : 0; };
  const auto worst =
      std::max_element(rows.begin(), rows.begin() + last + 1, [&](const auto& a, const auto& b) {
        const auto rank = [&](const auto& row) {
          return row.verdict == "excused" ? 0 : own_error(row);
        };
        return rank(a) < rank(b);
      });
  std::string text = "no node is over tolerance by itself, but their errors add up";
  if (own_error(*worst) == 0) return text;
  return strf("{}; the largest so far is {:.2g}, at '{}'", text, own_error(*worst), worst->node);
}

}  // namespace

double sqnr_or_worst(const TensorError& error) {
  return std::isnan(error.sqnr_db) ? -INFINITY : error.sqnr_db;
}

void conclude(DiffReport& report, const std::vector<RowFacts>& facts, const ResolvedGraph& graph,
              const std::set<ValueId>& gaps, const DiffOptions& options) {
  std::vector<int64_t> positions(facts.size());
  for (std::size_t i = 0; i < facts.size(); ++i) positions[i] = facts[i].position;
  const std::vector<std::size_t> places = sort_rows(report.tensors, positions);
  std::vector<RowFacts> sorted(facts.size());
  for (std::size_t i = 0; i < facts.size(); ++i) sorted[places[i]] = facts[i];

  const std::vector<TensorDiff>& rows = report.tensors;
  report.outputs = outputs_of(rows, sorted, graph, options);
  report.amplifier = amplifier_in(rows, sorted);
  const auto first = [&](const char* verdict) {
    return std::find_if(rows.begin(), rows.end(),
                        [&](const TensorDiff& row) { return row.verdict == verdict; }) -
           rows.begin();
  };
  const auto at = [&](int64_t row, std::string reason) {
    return DiffReport::Divergence{.node = sorted[row].culprit,
                                  .tensor = rows[row].name,
                                  .row = row,
                                  .reason = std::move(reason),
                                  .nodes = {sorted[row].culprit}};
  };
  if (const int64_t row = std::min(first("differs"), first("unknown")); row < std::ssize(rows)) {
    DiffReport::Divergence found = at(row, rows[row].note);
    if (rows[row].verdict == "unknown") {
      if (sorted[row].id != kNone) found.suspects = suspects_for(sorted[row].id, graph, gaps);
      if (std::ranges::count(found.suspects, found.node) > 0) found.nodes = found.suspects;
      found.reason += ". " + how_to_get_more(report);
    }
    report.first_divergence = std::move(found);
  } else if (report.amplifier && rows[report.amplifier->row].verdict == "inherited") {
    report.first_divergence =
        at(report.amplifier->row,
           "no node is over tolerance by itself, but their errors add up, and this one amplifies "
           "them most");
  } else if (const int64_t inherited = first("inherited"); inherited < std::ssize(rows)) {
    report.first_divergence = at(inherited, adding_up(rows, inherited));
  }
}

}  // namespace opscope
