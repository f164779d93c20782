// Finds what would keep a request from ever running. Past this check, no request can trip an assertion.
#pragma once

#include <optional>
#include <string>

#include "core/constraint.h"
#include "core/model.h"
#include "core/request.h"
#include "core/shape.h"

namespace plateau {

struct Refusal {
  const char* code;
  std::string message;
};

std::optional<Refusal> refusal_of(const Request& request, const Shape& shape, const Model& model,
                                  const Grammars& grammars);

}  // namespace plateau
