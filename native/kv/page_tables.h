// Where each token's keys and values lie in the KV pool.
//
// A cell holds one token, and a page is 16 adjacent cells. A sequence fills one page after another, so that
// attention reads memory in runs. Its table names a cell for each position, and cells are shared by count.
// A common prefix can therefore end inside a page with no copy. And once no page is empty, the free cells of
// part-filled pages are handed out, so a pool of N cells holds N tokens.
//
// Each call costs in proportion to the cells that it names, whatever the size of the pool.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/model.h"
#include "kv/page_set.h"
#include "kv/step_layout.h"

namespace plateau {

class PageTables {
 public:
  static constexpr int kPageCells = 16;

  struct Size {
    int sequences;
    // Of one sequence.
    int positions;
    int cells;
  };

  explicit PageTables(const Size& size);
  static size_t bytes_for(const Size& size);

  // Takes a free cell for the sequence's next position. The ledger sees to it that there is one.
  Cell append(SequenceId id);
  // `to`, which ends at `begin`, comes to hold the cells that `from` holds in [begin, end).
  void share(SequenceId from, SequenceId to, int begin, int end);
  // Lets go of the cells from `begin` on. A cell is free once no sequence holds it.
  void truncate(SequenceId id, int begin);
  void clear();

  // The sequence's cells, in order of position. They never move.
  std::span<const Cell> table(SequenceId id) const {
    return std::span(tables_).subspan(start_of(id), lengths_[id]);
  }
  // No cell from this one on is in use. Low pages are filled first, to keep it small.
  int cells_spanned() const { return (used_pages_.highest() + 1) * kPageCells; }

 private:
  size_t start_of(SequenceId id) const { return static_cast<size_t>(id) * size_.positions; }
  Cell free_cell_after(std::span<const Cell> table) const;
  void hold(SequenceId id, Cell cell);
  void file_page(int page);

  Size size_;
  std::vector<Cell> tables_;
  std::vector<int> lengths_;
  // For each cell, the sequences that hold it. For each page, its cells that are held.
  std::vector<uint16_t> holders_;
  std::vector<uint8_t> cells_held_;
  PageSet empty_pages_;
  PageSet part_filled_pages_;
  PageSet used_pages_;
};

}  // namespace plateau
