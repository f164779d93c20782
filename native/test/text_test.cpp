#include "core/text.h"

#include <array>

#include "test/rig.h"

namespace plateau {
namespace {

std::string random_text(Dice& dice, int least, int most) {
  static const std::array<std::string, 6> letters{"a", "a", "b", "é", "語", "🙂"};
  std::string text;
  for (int left = dice.between(least, most); left > 0; --left) text += letters[dice.between(0, 5)];
  return text;
}

TEST(Text, StopsAtTheEarliestMatchWhereverTheTokensAreCut) {
  for (uint64_t seed = 0; seed < 5000; ++seed) {
    Dice dice(seed);
    const std::string text = random_text(dice, 0, 24);
    std::vector<StopString> stops;
    size_t expected = text.size();
    for (int left = dice.between(0, 3); left > 0; --left) {
      const std::string stop = random_text(dice, 1, 4);
      expected = std::min(expected, text.find(stop));
      stops.emplace_back(stop);
    }

    std::vector<int> matched(stops.size());
    TextScanner scanner(stops, matched);
    for (size_t at = 0; at < text.size() && !scanner.stopped();) {
      const std::string token = text.substr(at, dice.between(1, 5));
      scanner.add(token);
      at += token.size();
      ASSERT_LE(scanner.settled_bytes(), expected) << "seed " << seed;
      for (const int64_t cut : {scanner.settled_bytes(), scanner.final_bytes()}) {
        ASSERT_NE(text[cut] & 0xC0, 0x80) << "a cut inside a character, with seed " << seed;
      }
    }
    ASSERT_EQ(scanner.final_bytes(), expected) << "seed " << seed;
    ASSERT_EQ(scanner.has_match(), expected < text.size()) << "seed " << seed;
  }
}

TEST(Text, StopsAsSoonAsNoEarlierMatchIsPossible) {
  const std::vector stops{StopString("abcd"), StopString("bc")};
  std::vector<int> matched(2);
  TextScanner scanner(stops, matched);
  scanner.add("xabc");
  EXPECT_FALSE(scanner.stopped());
  scanner.add("x");
  EXPECT_TRUE(scanner.stopped());
  EXPECT_EQ(scanner.final_bytes(), 2);
}

TEST(Text, HoldsBackNoByteThatCannotBecomeACharacter) {
  TextScanner scanner;
  scanner.add("\xE8\xAA");
  EXPECT_EQ(scanner.settled_bytes(), 0);
  scanner.add("a\x80\xFF");
  EXPECT_EQ(scanner.settled_bytes(), 5);
}

}  // namespace
}  // namespace plateau
