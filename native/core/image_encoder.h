// Turns the running jobs' images into embeddings, just ahead of their prefill.
//
// A job whose prefill has come to an image is lent a slot for the pixels, unless it will take those cells up
// from another job. The tower has one image open, and works on one tile for a part of each step. The job's
// prefill then takes that tile's embeddings, which makes room for the next tile's.
#pragma once

#include <array>
#include <span>

#include "core/arena.h"
#include "core/image_slots.h"
#include "core/job.h"
#include "core/ledger.h"
#include "core/listener.h"
#include "core/shape.h"
#include "core/tower.h"

namespace plateau {

class ImageEncoder {
 public:
  // The tower is null for a model that cannot see.
  ImageEncoder(const Shape& shape, Tower* tower, const Ledger& ledger, Listener& listener);
  ~ImageEncoder();
  static size_t bytes_for(const Shape& shape);

  // Lends the free slots: first to the owner who has the fewest, and then to the job that has waited longest.
  void ask_for_pixels(std::span<Job* const> jobs);
  ImageSlot& slot(int index) { return slots_.at(index); }
  // One step's worth of the tower's work, if there is any. A failure sets the outcome of that image's job.
  void encode();
  // Gives up the embeddings and the pixels that prefills have passed.
  void after_step();
  void on_end(const Job& job);

  // Whether the job's prefill stands at an image, and nothing can be encoded until the caller sends pixels.
  bool awaits_pixels(const Job& job) const;
  size_t used_bytes() const;
  int64_t images_encoded() const { return images_encoded_; }

 private:
  // The tile that the job's prefill stands at, or null if text comes next.
  const PromptTile* tile_due(const Job& job) const;
  bool needs_slot(const Job& job) const;
  bool open_next();
  void drop_tile();
  void release(ImageSlot& slot);

  Tower* tower_;
  const Ledger& ledger_;
  Listener& listener_;
  size_t embedding_width_;
  std::array<ImageSlot, kImageSlots> slots_;
  // The slot whose image the tower has open, and the rows of the tile that is being encoded or prefilled.
  ImageSlot* open_ = nullptr;
  Arena embedding_arena_;
  std::span<float> embeddings_;
  uint64_t turns_ = 0;
  int64_t images_encoded_ = 0;
};

}  // namespace plateau
