#include "core/image_encoder.h"

#include <algorithm>
#include <utility>

#include "core/check.h"

namespace plateau {
namespace {

constexpr Outcome kImageFailed{Ending::kFailed, "image_failed",
                               "The model's vision tower failed on an image, or gave values that are not "
                               "numbers. Its projector may be damaged."};

size_t slot_bytes(const Shape& shape) {
  return Arena::bytes_for<uint8_t>(size_t{ImageSize::kChannels} * shape.images.pixels);
}

size_t tile_bytes(const Shape& shape) {
  return Arena::bytes_for<float>(static_cast<size_t>(shape.images.tile_tokens) *
                                 shape.images.embedding_width);
}

}  // namespace

ImageEncoder::ImageEncoder(const Shape& shape, Tower* tower, const Ledger& ledger, Listener& listener)
    : tower_(tower),
      ledger_(ledger),
      listener_(listener),
      embedding_width_(shape.images.embedding_width),
      slots_{ImageSlot(slot_bytes(shape)), ImageSlot(slot_bytes(shape)), ImageSlot(slot_bytes(shape))},
      embedding_arena_(tile_bytes(shape)) {
  check(!shape.sees() || tower != nullptr, "a model that sees has a tower");
}

ImageEncoder::~ImageEncoder() {
  if (open_ != nullptr) tower_->close();
}

size_t ImageEncoder::bytes_for(const Shape& shape) {
  return kImageSlots * slot_bytes(shape) + tile_bytes(shape);
}

const PromptTile* ImageEncoder::tile_due(const Job& job) const {
  const int next = ledger_.computed(job.lease());
  const PromptTile* tile = latest_tile(job.request->tiles, next);
  return tile != nullptr && next < std::min(tile->end(), job.prefill_cells) ? tile : nullptr;
}

bool ImageEncoder::needs_slot(const Job& job) const {
  const auto serves_job = [&](const ImageSlot& slot) {
    return slot.job() == &job ||
           (slot.job() != nullptr && ledger_.next_is_common(job.lease(), slot.job()->lease()));
  };
  return tile_due(job) != nullptr && std::ranges::none_of(slots_, serves_job);
}

void ImageEncoder::ask_for_pixels(std::span<Job* const> jobs) {
  if (tower_ == nullptr) return;
  const auto place_in_line = [&](const Job* job) {
    const auto is_owners = [&](const ImageSlot& slot) {
      return slot.job() != nullptr && slot.job()->request->owner == job->request->owner;
    };
    return std::pair(std::ranges::count_if(slots_, is_owners), job->images.turn);
  };
  for (int index = 0; index < kImageSlots; ++index) {
    Job* first = nullptr;
    for (Job* job : jobs) {
      if (!needs_slot(*job)) continue;
      if (job->images.turn == 0) job->images.turn = ++turns_;
      if (first == nullptr || place_in_line(job) < place_in_line(first)) first = job;
    }
    if (first == nullptr) return;
    ImageSlot& slot = slots_[index];
    if (!slot.is_free()) continue;
    slot.lend(*first, *tile_due(*first));
    first->images.turn = ++turns_;
    first->images.note_bytes(slot.used_bytes());
    listener_.wants_pixels(first->request->id, slot.image(), index);
  }
}

bool ImageEncoder::open_next() {
  for (ImageSlot& slot : slots_) {
    if (slot.is_filled() && (open_ == nullptr || slot.job()->images.turn < open_->job()->images.turn))
      open_ = &slot;
  }
  if (open_ == nullptr) return false;
  if (tower_->open(open_->size(), open_->pixels())) return true;
  open_->job()->outcome = kImageFailed;
  return false;
}

void ImageEncoder::encode() {
  if (open_ == nullptr && !open_next()) return;
  Job& job = *open_->job();
  const PromptTile* tile = tile_due(job);
  // The prefill has yet to take some text, or some of the last tile's embeddings.
  if (tile == nullptr || job.images.tile != nullptr) return;
  check(tile->image == open_->image(), "only the job that has an image's slot computes its cells");
  if (embeddings_.empty()) embeddings_ = embedding_arena_.take<float>(tile->tokens * embedding_width_);
  job.images.note_bytes(open_->used_bytes() + embedding_arena_.used_bytes());

  const Tower::Encoding encoding = tower_->encode(tile->index, embeddings_);
  if (encoding == Tower::Encoding::kUnfinished) return;
  // A NaN must not get into the pool, where it could reach other jobs.
  if (encoding == Tower::Encoding::kFailed || !is_finite(embeddings_)) {
    job.outcome = kImageFailed;
    return;
  }
  job.images.tile = tile;
  job.images.embeddings = embeddings_;
}

void ImageEncoder::after_step() {
  if (open_ == nullptr) return;
  Job& job = *open_->job();
  const PromptTile* tile = job.images.tile;
  if (tile == nullptr || ledger_.computed(job.lease()) < tile->end()) return;
  const bool was_last = tile == &job.request->tiles.back() || std::next(tile)->image != tile->image;
  drop_tile();
  if (!was_last) return;
  ++job.images.encoded;
  ++images_encoded_;
  release(*open_);
}

void ImageEncoder::on_end(const Job& job) {
  for (ImageSlot& slot : slots_) {
    if (slot.job() == &job) release(slot);
  }
}

void ImageEncoder::drop_tile() {
  open_->job()->images.tile = nullptr;
  embeddings_ = {};
  embedding_arena_.reset();
}

void ImageEncoder::release(ImageSlot& slot) {
  if (&slot == open_) {
    drop_tile();
    tower_->close();
    open_ = nullptr;
  }
  slot.job()->images.turn = 0;
  slot.release();
}

bool ImageEncoder::awaits_pixels(const Job& job) const {
  return tile_due(job) != nullptr && std::ranges::none_of(slots_, &ImageSlot::is_filled);
}

size_t ImageEncoder::used_bytes() const {
  size_t bytes = embedding_arena_.used_bytes();
  for (const ImageSlot& slot : slots_) bytes += slot.used_bytes();
  return bytes;
}

}  // namespace plateau
