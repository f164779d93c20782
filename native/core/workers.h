// How the engine spreads independent work over threads, without knowing of threads. host/queues.h has a pool.
#pragma once

namespace plateau {

class Workers {
 public:
  virtual ~Workers() = default;

  // Calls `task(item, worker)` once for each item, and returns when all have ended. A worker's calls do not
  // overlap, and workers are numbered from 0 to below `Shape::sampler_threads`.
  template <typename Task>
  void for_each(int items, const Task& task) {
    run({items, &task,
         [](const void* data, int item, int worker) { (*static_cast<const Task*>(data))(item, worker); }});
  }

 protected:
  // Not a std::function, which may allocate.
  struct Loop {
    int items;
    const void* data;
    void (*call)(const void* data, int item, int worker);
  };

  // This base class is the caller's thread alone.
  virtual void run(const Loop& loop) {
    for (int item = 0; item < loop.items; ++item) loop.call(loop.data, item, 0);
  }
};

}  // namespace plateau
