#include "kv/page_tables.h"

#include "core/check.h"

namespace plateau {
namespace {

int pages_for(int cells) { return (cells + PageTables::kPageCells - 1) / PageTables::kPageCells; }

}  // namespace

PageTables::PageTables(const Size& size)
    : size_(size),
      tables_(start_of(size.sequences)),
      lengths_(size.sequences),
      holders_(static_cast<size_t>(pages_for(size.cells)) * kPageCells),
      cells_held_(pages_for(size.cells)),
      empty_pages_(pages_for(size.cells)),
      part_filled_pages_(pages_for(size.cells)),
      used_pages_(pages_for(size.cells)) {
  for (int page = 0; page < pages_for(size.cells); ++page) file_page(page);
}

size_t PageTables::bytes_for(const Size& size) {
  const int pages = pages_for(size.cells);
  return size.sequences * (size.positions * sizeof(Cell) + sizeof(int)) +
         pages * (kPageCells * sizeof(uint16_t) + sizeof(uint8_t)) + 3 * PageSet::bytes_for(pages);
}

void PageTables::file_page(int page) {
  const int held = cells_held_[page];
  empty_pages_.set(page, held == 0);
  part_filled_pages_.set(page, held > 0 && held < kPageCells);
  used_pages_.set(page, held > 0);
}

Cell PageTables::free_cell_after(std::span<const Cell> table) const {
  const Cell next = table.empty() ? 0 : table.back() + 1;
  if (next % kPageCells != 0 && holders_[next] == 0) return next;
  int page = empty_pages_.lowest();
  if (page == PageSet::kNone) page = part_filled_pages_.lowest();
  check(page != PageSet::kNone, "the pool has a cell for each token that the ledger granted");
  Cell cell = page * kPageCells;
  while (holders_[cell] > 0) ++cell;
  return cell;
}

void PageTables::hold(SequenceId id, Cell cell) {
  check(lengths_[id] < size_.positions, "a sequence fits its page table");
  tables_[start_of(id) + lengths_[id]++] = cell;
  if (holders_[cell]++ > 0) return;
  ++cells_held_[cell / kPageCells];
  file_page(cell / kPageCells);
}

Cell PageTables::append(SequenceId id) {
  const Cell cell = free_cell_after(table(id));
  hold(id, cell);
  return cell;
}

void PageTables::share(SequenceId from, SequenceId to, int begin, int end) {
  check(lengths_[to] == begin && begin <= end && end <= lengths_[from], "shared cells continue a table");
  for (const Cell cell : table(from).subspan(begin, end - begin)) hold(to, cell);
}

void PageTables::truncate(SequenceId id, int begin) {
  for (; lengths_[id] > begin; --lengths_[id]) {
    const Cell cell = table(id).back();
    if (--holders_[cell] > 0) continue;
    --cells_held_[cell / kPageCells];
    file_page(cell / kPageCells);
  }
}

void PageTables::clear() {
  for (SequenceId id = 0; id < size_.sequences; ++id) truncate(id, 0);
}

}  // namespace plateau
