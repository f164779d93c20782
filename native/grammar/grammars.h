// The way into the grammar matcher.
#pragma once

#include <memory>

#include "core/constraint.h"
#include "core/vocabulary.h"

namespace plateau {

// Allocates and touches all that the constraints share. `vocabulary` must outlive the result, and all of
// its constraints must be called from one thread.
std::unique_ptr<Grammars> make_grammars(const Vocabulary& vocabulary);

}  // namespace plateau
