// The page tables against a plain model of who holds what.
#include "kv/page_tables.h"

#include <gtest/gtest.h>

#include <set>

#include "test/allocations.h"
#include "test/dice.h"

namespace plateau {
namespace {

TEST(PageTables, NoCellIsGivenTwiceAndEveryCellCanBeUsed) {
  int full_pools = 0;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    const PageTables::Size size{dice.between(1, 6), 60, PageTables::kPageCells * dice.between(1, 8)};
    PageTables tables(size);
    std::vector<std::vector<Cell>> expected(size.sequences);
    const auto in_use = [&] {
      std::set<Cell> cells;
      for (const auto& table : expected) cells.insert(table.begin(), table.end());
      return cells;
    };
    for (int turn = 0; turn < 150; ++turn) {
      const SequenceId id = dice.between(0, size.sequences - 1);
      const SequenceId other = dice.between(0, size.sequences - 1);
      std::vector<Cell>& own = expected[id];
      const int length = static_cast<int>(own.size());
      if (dice.one_in(5)) {
        own.resize(dice.between(0, length));
        tables.truncate(id, static_cast<int>(own.size()));
      } else if (dice.one_in(3) && std::ssize(expected[other]) > length) {
        const int end = dice.between(length, static_cast<int>(expected[other].size()));
        own.insert(own.end(), expected[other].begin() + length, expected[other].begin() + end);
        tables.share(other, id, length, end);
      } else {
        std::set<Cell> taken = in_use();
        for (int left = dice.between(1, 12);
             left > 0 && std::ssize(own) < size.positions && std::ssize(taken) < size.cells; --left) {
          own.push_back(tables.append(id));
          ASSERT_TRUE(own.back() < size.cells && taken.insert(own.back()).second);
        }
        full_pools += std::ssize(taken) == size.cells ? 1 : 0;
      }
      ASSERT_TRUE(std::ranges::equal(tables.table(id), own));
      const std::set<Cell> cells = in_use();
      const int pages = cells.empty() ? 0 : *cells.rbegin() / PageTables::kPageCells + 1;
      ASSERT_EQ(tables.cells_spanned(), pages * PageTables::kPageCells);
    }
    tables.clear();
    EXPECT_EQ(tables.cells_spanned(), 0);
  }
  EXPECT_GT(full_pools, 100);
}

TEST(PageTables, SequencesThatGrowTogetherFillPagesOfTheirOwn) {
  PageTables tables({5, 100, 1024});
  for (int position = 0; position < 100; ++position) {
    for (SequenceId id = 0; id < 5; ++id)
      ASSERT_EQ(tables.append(id) % PageTables::kPageCells, position % PageTables::kPageCells);
  }
}

TEST(PageTables, AllocateWhatThePlanCounts) {
  const PageTables::Size size{20, 4096, 1 << 20};
  const int64_t before = Allocations::bytes;
  const PageTables tables(size);
  EXPECT_EQ(Allocations::bytes - before, PageTables::bytes_for(size));
}

TEST(PageSet, FindsItsEndsAmongManyPages) {
  Dice dice(1);
  PageSet pages(20000);
  std::set<int> expected;
  for (int turn = 0; turn < 2000; ++turn) {
    const bool adds = expected.empty() || dice.one_in(2);
    const int page = adds ? dice.between(0, 19999) : dice.one_in(2) ? *expected.begin() : *expected.rbegin();
    pages.set(page, adds);
    if (adds) expected.insert(page);
    if (!adds) expected.erase(page);
    ASSERT_EQ(pages.lowest(), expected.empty() ? PageSet::kNone : *expected.begin());
    ASSERT_EQ(pages.highest(), expected.empty() ? PageSet::kNone : *expected.rbegin());
  }
}

}  // namespace
}  // namespace plateau
