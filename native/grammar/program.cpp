// Checks a compiled grammar before any of it runs.
#include "grammar/program.h"

#include <cstring>

namespace plateau::grammar {
namespace {

// Copied out, because bytes that are still being checked may lie at any address.
Instruction instruction_at(std::span<const uint8_t> bytes, size_t index) {
  Instruction instruction{};
  std::memcpy(&instruction, &bytes[index * sizeof(Instruction)], sizeof(Instruction));
  return instruction;
}

const char* problem_with(Instruction instruction, size_t words, const Vocabulary& vocabulary) {
  const uint32_t operand = instruction.operand();
  switch (instruction.op()) {
    case Op::kByte:
      return instruction.low() <= instruction.high() ? nullptr : "the grammar has an empty range of bytes";
    case Op::kToken:
      return vocabulary.contains(operand) &&
                     vocabulary.kind(static_cast<Token>(operand)) == TokenKind::kControl
                 ? nullptr
                 : "the grammar names a control token that the model does not have";
    case Op::kFork:
    case Op::kJump:
    case Op::kCall:
      return operand >= kEntry && operand < words ? nullptr : "the grammar jumps outside itself";
    case Op::kReturn:
    case Op::kCount:
    case Op::kAtLeast:
    case Op::kAtMost:
      return nullptr;
  }
  return "the grammar has an unknown instruction";
}

}  // namespace

const char* problem_with(std::span<const uint8_t> bytes, const Vocabulary& vocabulary) {
  if (bytes.size() > kMaxProgramBytes) return "the grammar is larger than 1 MiB";
  const size_t words = bytes.size() / sizeof(Instruction);
  if (words <= kEntry || bytes.size() % sizeof(Instruction) != 0) return "the grammar is cut short";
  if (instruction_at(bytes, 0).word != kVersionWord) return "the grammar is of an unknown version";
  for (size_t index = kEntry; index < words; ++index) {
    if (const char* problem = problem_with(instruction_at(bytes, index), words, vocabulary)) return problem;
  }
  const Op last = instruction_at(bytes, words - 1).op();
  return last == Op::kReturn || last == Op::kJump ? nullptr : "the grammar runs past its end";
}

}  // namespace plateau::grammar
