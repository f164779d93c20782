// Names a private member of one of llama.cpp's classes. An explicit instantiation is the one place where C++
// allows that. If the member goes or changes its type, the build fails.
#pragma once

// Defines `Type& name(Class& object)`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define EXPOSE_MEMBER(name, Class, Type, member)                 \
  Type& name(Class& object);                                     \
  template <Type Class::*kMember>                                \
  struct Expose_##name {                                         \
    friend Type& name(Class& object) { return object.*kMember; } \
  };                                                             \
  template struct Expose_##name<&Class::member>
// NOLINTEND(bugprone-macro-parentheses)
