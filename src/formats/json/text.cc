#include "formats/json/text.h"

#include <algorithm>
#include <deque>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "runtime/errors.h"
#include "runtime/limits.h"

namespace opscope {
namespace {

/// A subgraph takes five levels, and a tensor's data one for each axis.
std::size_t most_levels() {
  return 5 * limits().nesting + std::min<int64_t>(limits().rank, 1024) + 128;
}

void check_size(std::string_view text) {
  if (std::ssize(text) > limits().text_bytes)
    throw_over_limit(&Limits::text_bytes, strf("{} bytes of text", text.size()));
}

void append_utf8(std::string& text, std::uint32_t code) {
  const int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  const std::uint32_t lead = tail == 0 ? 0 : (0xFF80U >> tail) & 0xFF;
  text += static_cast<char>(lead | (code >> (6 * tail)));
  for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
}

/// Rewrites lenient JSON as strict JSON, and can say where a place in the result came from.
class Tidier {
 public:
  explicit Tidier(std::string source) : source_(std::move(source)) {
    strict_.reserve(source_.size());
    while (at_ < source_.size()) take_token();
  }

  const std::string& strict() const { return strict_; }

  Error error_at_strict(std::size_t offset, std::string_view message) const {
    const auto added = std::lower_bound(quotes_.begin(), quotes_.end(), offset) - quotes_.begin();
    return error_at(offset - added, message);
  }

 private:
  Error error_at(std::size_t offset, std::string_view message) const {
    const std::string_view before = std::string_view(source_).substr(0, offset);
    const std::size_t line_start = before.find_last_of("\r\n") + 1;
    const char line_end = before.find('\n') == std::string_view::npos ? '\r' : '\n';
    return invalid("line {}, column {}: {}", std::count(before.begin(), before.end(), line_end) + 1,
                   before.size() - line_start + 1, message);
  }

  void take_token() {
    const std::string_view rest = std::string_view(source_).substr(at_);
    const char c = rest[0];
    if (c == ' ' || c == '\n' || c == '\r' || c == '\t') return copy(1);
    if (rest.starts_with("//")) return blank(std::min(rest.find_first_of("\r\n"), rest.size()));
    if (rest.starts_with("/*")) {
      const std::size_t end = rest.find("*/", 2);
      if (end == std::string_view::npos) throw error_at(at_, "expected */ to end this comment");
      return blank(end + 2);
    }
    if (c == 0) throw error_at(at_, "expected text, found a zero byte");
    const char previous = std::exchange(last_, c);
    if (c == '"') return take_string(rest);
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (rest.starts_with(word)) return quote(word.size());
    }
    if (c == ',') comma_ = previous == '[' || previous == '{' ? std::string::npos : strict_.size();
    if (c == '{' || c == '[') keys_.emplace_back();
    if (keys_.size() > most_levels_) {
      throw error_at(at_,
                     strf("expected at most {} levels of nesting, which --limit nesting=N raises",
                          most_levels_));
    }
    if (c == ':' && previous == '"' && !keys_.empty() &&
        !keys_.back().insert(spelled_out(string_)).second) {
      throw error_at(string_.data() - source_.data(),
                     strf("the key {} is repeated; expected it once", string_));
    }
    if (c == '}' || c == ']') {
      if (previous == ',' && comma_ != std::string::npos) strict_[comma_] = ' ';
      if (!keys_.empty()) keys_.pop_back();
    }
    copy(1);
  }

  /// "\u0061" is the same key as "a".
  std::string_view spelled_out(std::string_view key) {
    if (key.find('\\') == std::string_view::npos) return key;
    const Json parsed = Json::parse(key, nullptr, false);
    return parsed.is_string() ? unescaped_.emplace_back('"' + parsed.get<std::string>() + '"')
                              : key;
  }

  void take_string(std::string_view rest) {
    std::size_t end = 1;
    while (end < rest.size() && rest[end] != '"') end += rest[end] == '\\' ? 2 : 1;
    string_ = rest.substr(0, end + 1);
    copy(string_.size());
  }

  void copy(std::size_t count) {
    strict_.append(source_, at_, count);
    at_ += count;
  }

  void blank(std::size_t count) {
    strict_.append(count, ' ');
    at_ += count;
  }

  void quote(std::size_t count) {
    quotes_.push_back(strict_.size());
    strict_ += '"';
    copy(count);
    quotes_.push_back(strict_.size());
    strict_ += '"';
  }

  std::string source_;
  std::string strict_;
  std::size_t most_levels_ = most_levels();
  std::deque<std::string> unescaped_;
  std::size_t at_ = 0;
  char last_ = 0;            // The first character of the last token.
  std::size_t comma_ = 0;    // Where the last comma is in `strict_`.
  std::string_view string_;  // The last string, with its quotes.
  std::vector<std::unordered_set<std::string_view>> keys_;  // For each open bracket.
  std::vector<std::size_t> quotes_;                         // Where `strict_` has an added quote.
};

std::string on_one_line(const OrderedJson& value) {
  return value.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

void append_json(std::string& text, const OrderedJson& value, int open_levels, int depth) {
  if (!value.is_structured() || value.empty()) {
    text += on_one_line(value);
    return;
  }
  const auto structured = [](const OrderedJson& member) { return member.is_structured(); };
  const bool open =
      depth < open_levels && (depth == 0 || std::any_of(value.begin(), value.end(), structured));
  const std::string indent(2 * static_cast<std::size_t>(depth), ' ');
  text += value.is_object() ? '{' : '[';
  for (auto member = value.begin(); member != value.end(); ++member) {
    if (member != value.begin()) text += open ? "," : ", ";
    if (open) text += "\n  " + indent;
    if (value.is_object()) text += on_one_line(member.key()) + ": ";
    append_json(text, *member, open_levels, depth + 1);
  }
  if (open) text += "\n" + indent;
  text += value.is_object() ? '}' : ']';
}

}  // namespace

std::string to_utf8(std::string_view bytes) {
  check_size(bytes);
  if (bytes.starts_with("\xEF\xBB\xBF")) return std::string(bytes.substr(3));
  if (bytes.size() < 2) return std::string(bytes);
  // JSON starts with ASCII, so UTF-16 shows as a zero byte even without its mark.
  const bool big = bytes.starts_with("\xFE\xFF") || (bytes[0] == 0 && bytes[1] != 0);
  const bool little = bytes.starts_with("\xFF\xFE") || (bytes[0] != 0 && bytes[1] == 0);
  if (!big && !little) return std::string(bytes);
  const auto unit = [&](std::size_t at) -> std::uint32_t {
    return static_cast<std::uint8_t>(bytes[at + (big ? 0 : 1)]) << 8 |
           static_cast<std::uint8_t>(bytes[at + (big ? 1 : 0)]);
  };
  std::string text;
  for (std::size_t at = unit(0) == 0xFEFF ? 2 : 0; at + 1 < bytes.size(); at += 2) {
    std::uint32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800 && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10) + (unit(at) & 0x3FF);
    }
    append_utf8(text, code);
  }
  return text;
}

Json parse_utf8_json(std::string text) {
  const Tidier tidier(std::move(text));
  try {
    return Json::parse(tidier.strict());
  } catch (const Json::parse_error& error) {
    // The library's message is "[id] parse error at PLACE: syntax error while parsing X - REASON".
    std::string reason = error.what();
    if (const auto dash = reason.find(" - "); dash != std::string::npos) reason.erase(0, dash + 3);
    constexpr std::size_t kLongestReason = 200;
    throw tidier.error_at_strict(error.byte - 1,
                                 "invalid JSON: " + reason.substr(0, kLongestReason));
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    throw invalid("invalid JSON: {}", reason.substr(reason.find("] ") + 2));
  }
}

Json parse_json(std::string_view bytes) { return parse_utf8_json(to_utf8(bytes)); }

std::string format_json(const OrderedJson& value, int open_levels) {
  std::string text;
  append_json(text, value, open_levels, 0);
  return text + "\n";
}

std::string valid_utf8(const std::string& text) {
  return OrderedJson::parse(on_one_line(text)).get<std::string>();
}

std::string json_object_of(const std::vector<std::pair<std::string, std::string>>& members) {
  if (members.empty()) return "";
  OrderedJson object;
  for (const auto& [key, value] : members) object[key] = value;
  return on_one_line(object);
}

}  // namespace opscope
