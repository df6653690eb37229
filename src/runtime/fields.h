#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "opscope/fields.h"
#include "runtime/text.h"

namespace opscope {

template <class T>
concept ListsFields = requires(T record) { record.tied_fields(); };

struct FieldName {
  std::string name;
  bool only_if_any = false;
};

/// From the text of a struct's OPSCOPE_FIELDS.
inline std::vector<FieldName> field_names(std::string_view list) {
  std::vector<FieldName> names;
  for (std::string_view name : split(list, ',')) {
    name.remove_prefix(name.find_first_not_of(' '));
    const bool only_if_any = name.starts_with('(');
    names.push_back(
        {std::string(only_if_any ? name.substr(1, name.size() - 2) : name), only_if_any});
  }
  return names;
}

/// Calls `visit(name, member)` for each member that the struct lists, itself or through a base.
template <ListsFields T, class Visit>
void for_each_field(T& record, const Visit& visit) {
  static const std::vector<FieldName> kNames = field_names(T::kFieldNames);
  auto name = kNames.begin();
  const auto each = [&]<class Member>(Member& member) {
    if constexpr (std::is_base_of_v<Member, T>) {
      for_each_field(member, visit);
    } else {
      visit(*name, member);
    }
    ++name;
  };
  std::apply([&](auto&... members) { (each(members), ...); }, record.tied_fields());
}

}  // namespace opscope
