// A compiled grammar: a version word, then instructions of one word each. src/grammar/program.ts writes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/vocabulary.h"

namespace plateau::grammar {

// A thread runs instructions in order, and dies at one that does not hold. Text matches if any thread lives.
enum class Op : uint8_t {
  kByte,     // Reads a byte from `low()` to `high()`.
  kToken,    // Reads the control token that the operand names.
  kFork,     // Goes on, and starts a second thread at the operand.
  kJump,     // Goes to the operand.
  kCall,     // Runs the rule at the operand, which gets a count of its own, from 0.
  kReturn,   // Ends the rule. At the top level the text is complete.
  kCount,    // Adds 1 to the count.
  kAtLeast,  // Holds if the count is at least the operand.
  kAtMost,   // Holds if the count is at most the operand.
};

struct Instruction {
  uint32_t word;

  Op op() const { return static_cast<Op>(word & 0xFU); }
  uint32_t operand() const { return word >> 4U; }
  uint8_t low() const { return static_cast<uint8_t>(operand()); }
  uint8_t high() const { return static_cast<uint8_t>(operand() >> 8U); }
};

using Program = std::span<const Instruction>;

inline constexpr uint32_t kVersionWord = 0x31524750;  // "PGR1"
inline constexpr uint32_t kEntry = 1;
inline constexpr size_t kMaxProgramBytes = size_t{1} << 20U;

// Null if no thread can leave the program. Loops need no check, because the matcher bounds its own work.
const char* problem_with(std::span<const uint8_t> bytes, const Vocabulary& vocabulary);

// `bytes` are 4-byte aligned.
inline Program program_in(std::span<const uint8_t> bytes) {
  return {reinterpret_cast<const Instruction*>(bytes.data()), bytes.size() / sizeof(Instruction)};
}

}  // namespace plateau::grammar
