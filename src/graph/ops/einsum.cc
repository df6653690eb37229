// Einsum, as diagonals, sums and matrix products from left to right.
#include <algorithm>
#include <cctype>
#include <map>

#include "graph/composite.h"
#include "graph/ops/definitions.h"
#include "runtime/errors.h"

namespace opscope {
namespace {

/// A letter's code; an ellipsis's axes are -1 for its last, -2 for the one before, and so on.
using Labels = Ints;

struct Term {
  Part tensor;
  Labels labels;
};

bool holds(const Labels& labels, int64_t label) {
  return std::count(labels.begin(), labels.end(), label) > 0;
}

/// `spread` is the number of axes that an ellipsis stands for.
Labels parse_labels(std::string text, int64_t spread) {
  Labels labels;
  const std::size_t ellipsis = text.find("...");
  if (ellipsis != std::string::npos) text.erase(ellipsis, 3);
  for (const unsigned char letter : text) {
    if (!std::isalpha(letter))
      throw invalid("attribute 'equation': expected letters and one '...' a term, found '{}'",
                    text);
    labels.push_back(letter);
  }
  for (int64_t i = 1; ellipsis != std::string::npos && i <= spread; ++i)
    labels.insert(labels.begin() + static_cast<int64_t>(ellipsis), -i);
  return labels;
}

/// With its axes in this order. Of a repeated label, each takes the next.
Part arranged(Composite& c, const Term& term, const Labels& order) {
  Labels left = term.labels;
  Ints axes;
  for (const int64_t label : order) {
    const auto found = std::find(left.begin(), left.end(), label);
    axes.push_back(found - left.begin());
    *found = 0;
  }
  return c.transpose(term.tensor, axes);
}

Term without_repeats(Composite& c, Term term) {
  for (const int64_t label : Labels(term.labels)) {
    if (std::count(term.labels.begin(), term.labels.end(), label) < 2) continue;
    Labels order = term.labels;
    for (int i = 0; i < 2; ++i) order.erase(std::find(order.begin(), order.end(), label));
    order.insert(order.end(), 2, label);
    const Part square = arranged(c, term, order);
    const int64_t size = square.size(-1);
    if (size != square.size(-2))
      throw invalid("expected one size for a repeated letter, found {} and {}", square.size(-2),
                    size);
    Shape flat(square.shape.begin(), square.shape.end() - 1);
    flat.back() = size * size;
    order.pop_back();
    term = {c.slice(c.reshape(square, flat), -1, 0, size * size, size + 1), order};
  }
  return term;
}

/// Sums over the labels that nothing later needs.
Term keeping(Composite& c, const Term& term, const Labels& needed) {
  Ints axes;
  Labels kept;
  for (int axis = 0; axis < term.tensor.rank(); ++axis)
    holds(needed, term.labels[axis]) ? kept.push_back(term.labels[axis]) : axes.push_back(axis);
  return axes.empty() ? term : Term{c.reduce("ReduceSum", term.tensor, axes, false), kept};
}

Labels joined(Labels a, const Labels& b, const Labels& more = {}) {
  for (const Labels* next : {&b, &more}) a.insert(a.end(), next->begin(), next->end());
  return a;
}

Term multiplied(Composite& c, const Term& a, const Term& b, const Labels& needed) {
  Labels batch;
  Labels inner;
  Labels rows;
  Labels columns;
  for (const int64_t label : a.labels)
    (!holds(b.labels, label) ? rows : holds(needed, label) ? batch : inner).push_back(label);
  for (const int64_t label : b.labels) {
    if (!holds(a.labels, label)) columns.push_back(label);
  }
  const Part left = arranged(c, a, joined(batch, rows, inner));
  const Part right = arranged(c, b, joined(batch, inner, columns));
  const auto first = rank_of(batch);
  const auto sizes = [](const Part& x, int begin, std::size_t count) {
    return Shape(x.shape.begin() + begin, x.shape.begin() + begin + static_cast<int>(count));
  };
  const Shape m = sizes(left, first, rows.size());
  const Shape n = sizes(right, first + rank_of(inner), columns.size());
  const Shape k = broadcast_shapes(sizes(left, first + rank_of(rows), inner.size()),
                                   sizes(right, first, inner.size()));
  const auto matrix = [&](const Part& x, const Shape& down, const Shape& across) {
    const Shape outer = sizes(x, 0, batch.size());
    return c.reshape(c("Expand", {x, c.ints(joined(outer, down, across))}),
                     joined(outer, {element_count(down), element_count(across)}));
  };
  const Part result = c("MatMul", {matrix(left, m, k), matrix(right, k, n)});
  return {c.reshape(result, joined(sizes(result, 0, batch.size()), m, n)),
          joined(batch, rows, columns)};
}

Parts einsum(Composite& c) {
  std::string equation = c.attrs().text("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::vector<std::string> texts(1);
  for (const char letter : equation.substr(0, arrow))
    letter == ',' ? texts.push_back("") : texts.back().push_back(letter);
  if (std::ssize(texts) != c.op.input_count())
    throw invalid("equation '{}': expected {}, found {}", equation, count_of(texts.size(), "input"),
                  c.op.input_count());

  std::vector<Term> terms;
  std::map<int64_t, int> uses;
  int64_t widest = 0;
  for (int i = 0; i < c.op.input_count(); ++i) {
    const int64_t spread = c.op.rank(i) - rank_of(parse_labels(texts[i], 0));
    const Labels labels = parse_labels(texts[i], spread);
    c.op.expect_rank(i, rank_of(labels), rank_of(labels));
    widest = std::max(widest, spread);
    for (const int64_t label : labels) ++uses[label];
    terms.push_back(without_repeats(c, {c.in(i), labels}));
  }
  Labels output;
  for (const auto& [label, count] : uses) {
    if (label < 0 || count == 1) output.push_back(label);
  }
  if (arrow != std::string::npos) output = parse_labels(equation.substr(arrow + 2), widest);
  for (const int64_t label : output) {
    if (uses.contains(label) && std::count(output.begin(), output.end(), label) == 1) continue;
    throw invalid("equation '{}': expected each of the output's letters once, and in an input",
                  equation);
  }

  Term result = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) {
    Labels needed = output;
    for (std::size_t later = i + 1; later < terms.size(); ++later)
      needed = joined(needed, terms[later].labels);
    const Term left = keeping(c, result, joined(needed, terms[i].labels));
    result = multiplied(c, left, keeping(c, terms[i], joined(needed, left.labels)), needed);
  }
  return {arranged(c, keeping(c, result, output), output)};
}

}  // namespace

void define_einsum_op(OpDefs& ops) {
  adder(ops, kNumbers)("Einsum", "inputs*:T -> output:T", "equation:string", einsum);
}

}  // namespace opscope
