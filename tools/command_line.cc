#include "command_line.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <map>

#include "formats/json/text.h"
#include "runtime/errors.h"
#include "runtime/file_guard.h"
#include "runtime/files.h"

namespace opscope::command {
namespace {

template <class T>
T parse_number(std::string_view name, std::string_view text, T least) {
  const std::optional<T> value = number_in<T>(text);
  if (value && *value >= least && std::isfinite(*value)) return *value;
  throw invalid("{}: expected {} or more{}, found '{}'", name, least,
                std::string(std::is_integral_v<T> ? ", as a whole number" : ""), text);
}

}  // namespace

std::int64_t parse_amount(const std::string& text) {
  double amount = 0;
  const std::string lower = lower_case(text);
  const char* end = std::from_chars(lower.data(), lower.data() + lower.size(), amount).ptr;
  std::string_view unit = end;
  if (unit.starts_with(' ')) unit.remove_prefix(1);
  if (const std::size_t power = std::string_view("kmgt").find(unit.substr(0, 1));
      !unit.empty() && power != std::string_view::npos) {
    amount *= std::pow(1024.0, power + 1);
    unit.remove_prefix(unit.ends_with("ib") ? 2 : 1);
  }
  if ((unit.empty() || unit == "b") && amount >= 1 && amount < 9e18)
    return static_cast<std::int64_t>(amount);
  throw invalid("expected a number of 1 or more, such as 4096, 1e6 or 512MiB, found '{}'", text);
}

void reserve_output(const std::string& path) {
  claim_output(path);
  std::error_code unreachable;
  if (std::filesystem::is_other(path, unreachable)) return;  // A pipe's reader would see an end.
  const OutputFile trial(path);
}

struct CommandLine::Parser {
  CLI::App app;
  std::vector<std::string> words;
  std::string group = "Options";
  std::vector<std::function<void()>> afterwards{};
  std::map<std::string, std::vector<std::string>> choices{};  ///< By the option's name.
  bool completes = false;

  void print_completions() {
    const std::string& last = words.back();
    std::vector<std::string> offers = choices[words[words.size() - 2]];
    for (const CLI::Option* option : app.get_options()) {
      if (option->get_positional() && words.size() == 2 && choices.contains(option->get_name()))
        offers = choices[option->get_name()];
      if (!last.starts_with('-')) continue;
      for (const std::string& name : option->get_lnames()) offers.push_back("--" + name);
    }
    for (const std::string& offer : offers) {
      if (offer.starts_with(last)) std::puts(offer.c_str());
    }
  }

  void add_repeating(const char* name, const std::string& form, const std::string& help,
                     const std::function<void(const CLI::results_t&)>& take) {
    const auto take_all = [take](const CLI::results_t& results) {
      take(results);
      return true;
    };
    app.add_option(name, take_all, help)
        ->type_name(form)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->group(group);
  }
};

CommandLine::CommandLine(const std::string& verb, const std::string& help,
                         std::vector<std::string> words)
    : parser_(new Parser{CLI::App(help, "opscope " + verb), std::move(words)}) {
  parser_->app.get_formatter()->column_width(34);
}

CommandLine::CommandLine(const std::string& verb, const std::string& text)
    : CommandLine(verb, "", CLI::detail::split_up(text)) {}

CommandLine::~CommandLine() = default;

void CommandLine::example(const std::string& command) {
  parser_->app.footer("Example:\n  " + command);
}

void CommandLine::only_complete() { parser_->completes = true; }

void CommandLine::group(const std::string& title) { parser_->group = title; }

void CommandLine::text(const char* name, const std::string& form, const std::string& help,
                       const Take& take, bool required) {
  parser_->app.add_option_function<std::string>(name, take, help)
      ->type_name(form)
      ->required(required)
      ->group(parser_->group);
}

void CommandLine::text(const char* name, const std::string& form, const std::string& help,
                       std::string& value, bool required) {
  text(name, form, help, [&value](const std::string& given) { value = given; }, required);
}

void CommandLine::list(const char* name, const std::string& form, const std::string& help,
                       std::vector<std::string>& values) {
  parser_->add_repeating(name, form, help,
                         [&values](const CLI::results_t& given) { values = given; });
}

void CommandLine::each(const char* name, const std::string& form, const std::string& help,
                       const Take& take) {
  parser_->add_repeating(name, form, help, [take](const CLI::results_t& given) {
    for (const std::string& value : given) take(value);
  });
}

void CommandLine::flag(const char* name, const std::string& help, bool& value, bool set_to) {
  parser_->app.add_flag_callback(
                  name, [&value, set_to] { value = set_to; }, help)
      ->group(parser_->group);
}

void CommandLine::choice(const char* name, const std::vector<std::string>& choices,
                         const std::string& help, const std::function<void(int)>& take) {
  parser_->choices[name] = choices;
  text(name, join(choices, "|"), help, [=](const std::string& given) {
    const auto found = std::find(choices.begin(), choices.end(), given);
    if (found == choices.end())
      throw invalid("{}: expected one of {}, found '{}'", name, join(choices, ", "), given);
    take(static_cast<int>(found - choices.begin()));
  });
}

void CommandLine::number(const char* name, const std::string& help, int& value, int least) {
  text(name, "N", help,
       [=, &value](const std::string& given) { value = parse_number(name, given, least); });
}

void CommandLine::number(const char* name, const std::string& help,
                         std::optional<std::uint64_t>& value) {
  text(name, "N", help, [=, &value](const std::string& given) {
    value = parse_number<std::uint64_t>(name, given, 0);
  });
}

void CommandLine::number(const char* name, const std::string& help, double& value) {
  text(name, "X", help,
       [=, &value](const std::string& given) { value = parse_number(name, given, 0.0); });
}

void CommandLine::size(const char* name, const std::string& help, std::int64_t& bytes) {
  text(name, "SIZE", help, [=, &bytes](const std::string& given) {
    bytes = within(name, [&] { return parse_amount(given); });
  });
}

void CommandLine::content(const char* name, const std::string& help, std::string& value) {
  text(name, "FILE", help, [=, &value](const std::string& path) {
    value = within(name, [&] { return to_utf8(map_file(path).view); });
    if (value.find_first_not_of(" \t\r\n") == std::string::npos)
      throw invalid("{}: '{}' is empty", name, path);
  });
}

void CommandLine::output(const char* name, const std::string& help, std::string& path,
                         bool required) {
  text(name, "FILE", help, path, required);
  then([&path] {
    if (!path.empty()) reserve_output(path);
  });
}

void CommandLine::percentage(const char* name, const std::string& help, double& share) {
  text(name, "PERCENT", help, [=, &share](std::string_view given) {
    if (given.ends_with('%')) given.remove_suffix(1);
    share = parse_number(name, given, 0.0) / 100;
  });
}

void CommandLine::then(std::function<void()> work) {
  parser_->afterwards.push_back(std::move(work));
}

void CommandLine::parse() {
  if (parser_->completes) {
    parser_->print_completions();
    throw HelpShown();
  }
  try {
    parser_->app.parse(std::vector<std::string>(parser_->words.rbegin(), parser_->words.rend()));
  } catch (const CLI::Success& done) {
    parser_->app.exit(done);
    throw HelpShown();
  } catch (const CLI::ParseError& error) {
    throw invalid("{}; try {} --help", std::string(error.what()), parser_->app.get_name());
  }
  for (const std::function<void()>& work : parser_->afterwards) work();
}

std::vector<std::string> CommandLine::given_in(const std::string& title) const {
  std::vector<std::string> names;
  for (const CLI::Option* option : parser_->app.get_options()) {
    if (option->get_group() == title && option->count() > 0) names.push_back(option->get_name());
  }
  return names;
}

}  // namespace opscope::command
