// An options struct of C++ is a function's keyword arguments in Python, with the same defaults.
#pragma once

#include <tuple>

#include "calls.h"

namespace opscope::python {

template <class Options, class Member>
struct Keyword {
  const char* name;
  Member Options::* member;
};
template <class Options, class Member>
Keyword(const char*, Member Options::*) -> Keyword<Options, Member>;

// A member of the type that `Options` names where this is used.
#define KEYWORD(name) \
  Keyword { #name, &Options::name }

/// An empty path or function is None.
template <class Member>
inline constexpr bool kNoneIfEmpty =
    std::is_same_v<Member, std::filesystem::path> || std::is_same_v<Member, Progress>;

template <class Member>
using Argument = std::conditional_t<kNoneIfEmpty<Member>, std::optional<Member>, Member>;

template <class Member>
Member member_from(const Argument<Member>& value) {
  if constexpr (std::is_same_v<Member, Progress>) {
    return callback(value.value_or(Progress()));
  } else if constexpr (kNoneIfEmpty<Member>) {
    return value.value_or(Member());
  } else {
    return value;
  }
}

template <class Options, class Member>
auto declared(const Keyword<Options, Member>& keyword) {
  if constexpr (kNoneIfEmpty<Member> || requires(Member member) { member.has_value(); }) {
    return nb::arg(keyword.name) = nb::none();
  } else {
    const Options defaults{};
    return nb::arg(keyword.name) = nb::cast(defaults.*keyword.member, nb::rv_policy::copy);
  }
}

/// Defines a function that takes `Leading` arguments and then the keywords, and calls
/// `work(leading..., options)`. `extra` has the leading arguments' names, and the docstring.
template <class... Leading, class Scope, class Options, class... Members, class Work,
          class... Extra>
void define(Scope& scope, const char* name,
            const std::tuple<Keyword<Options, Members>...>& keywords, Work work,
            const Extra&... extra) {
  const auto function = [keywords, work](Leading... leading, const Argument<Members>&... values) {
    Options options{};
    std::apply(
        [&](const Keyword<Options, Members>&... keyword) {
          ((options.*keyword.member = member_from<Members>(values)), ...);
        },
        keywords);
    return work(leading..., options);
  };
  std::apply(
      [&](const auto&... keyword) { scope.def(name, function, extra..., declared(keyword)...); },
      keywords);
}

#define OPSCOPE_KEYWORDS(function, Struct, ...) \
  inline auto function() {                      \
    using Options = Struct;                     \
    return std::tuple{__VA_ARGS__};             \
  }

OPSCOPE_KEYWORDS(executor_keywords, ExecutorOptions, KEYWORD(device), KEYWORD(threads),
                 KEYWORD(kernels), KEYWORD(fuse), KEYWORD(disabled_fusions),
                 KEYWORD(max_cached_plans), KEYWORD(precision), KEYWORD(tuning), KEYWORD(emulate),
                 KEYWORD(checkpoint_root), KEYWORD(max_isa), KEYWORD(state))
OPSCOPE_KEYWORDS(generate_keywords, GenerateOptions, KEYWORD(shapes), KEYWORD(dims), KEYWORD(seed),
                 KEYWORD(state), KEYWORD(decodes))
OPSCOPE_KEYWORDS(capture_keywords, CaptureOptions, KEYWORD(only), KEYWORD(until), KEYWORD(ops),
                 KEYWORD(stats_only), KEYWORD(progress), KEYWORD(calls), KEYWORD(decode))

}  // namespace opscope::python
