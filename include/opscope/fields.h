// For opscope's own use: how a report's JSON and its Python class learn of its members.
#pragma once

#include <tuple>

/// Lists a struct's members. One in parentheses is left out of JSON where it is empty.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): each struct has its own list.
#define OPSCOPE_FIELDS(...)                                \
  static constexpr const char* kFieldNames = #__VA_ARGS__; \
  auto tied_fields() { return std::tie(__VA_ARGS__); }
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

/// In such a list, all the members of a base.
#define OPSCOPE_BASE(Base) static_cast<Base&>(*this)
