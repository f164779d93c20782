// What the sampler asks of a grammar. native/grammar/ implements it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/arena.h"
#include "core/vocabulary.h"

namespace plateau {

// One sequence's place in its grammar. It lives in the sequence's arena, and no call allocates.
class Constraint {
 public:
  // Whether `token` may come next. An end token may only where the grammar is complete.
  virtual bool allows(Token token) = 0;
  // Sets the logit of each token that may not come next to minus infinity.
  virtual void mask(std::span<float> logits) = 0;
  // Moves past an allowed token.
  virtual void accept(Token token) = 0;
  // Writes tokens that spell text which must come next, without moving past them, and returns their count.
  virtual size_t forced(std::span<Token> tokens) = 0;
  // Whether nothing but an end token may follow.
  virtual bool finished() const = 0;
  // Whether a call ran out of its fixed room or its work budget. The job then fails.
  virtual bool exhausted() const = 0;

 protected:
  ~Constraint() = default;
};

// Turns compiled grammars into constraints, for one vocabulary.
class Grammars {
 public:
  virtual ~Grammars() = default;
  // Null if `start` can safely be given these bytes; else what is wrong with them.
  virtual const char* problem_with(std::span<const uint8_t> grammar) const = 0;
  // What it holds for all constraints together. The figure is fixed from the start.
  virtual size_t shared_bytes() const = 0;
  // The most that `start` takes from an arena, for any grammar without a problem.
  virtual size_t max_arena_bytes() const = 0;
  // `grammar` is 4-byte aligned and outlives the constraint.
  virtual Constraint* start(std::span<const uint8_t> grammar, Arena& arena) = 0;
};

}  // namespace plateau
