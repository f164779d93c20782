// The vision tower on generated projectors, beside the same graphs as mtmd would run them.
#include <dlfcn.h>
#include <malloc.h>

#include <numeric>

#include "test/dice.h"
#include "test/llama/rig.h"
#include "vision/projector_tower.h"

namespace plateau {
namespace {

const std::atomic<bool> kNeverAbandoned = false;

// A model that sees, loaded and rehearsed as a session does it.
struct SeeingModel {
  SeeingModel(const std::string& name, int threads, int step_tokens, int most_tokens = 0,
              Weights::Mode mode = Weights::Mode::kResident)
      : weights({.path = model_path(name),
                 .projector = {{model_path(name + "_projector"), VISION_PLUGIN, most_tokens}}},
                mode, kNeverAbandoned),
        vocabulary(weights.tokenizer().vocabulary()),
        context(Context::open(weights, vocabulary, {1, 128, 256, step_tokens, 1}, threads, kNeverAbandoned)),
        tower(*weights.tower()) {
    if (weights.resident()) tower.rehearse();
  }

  // Of all the tiles, one after another.
  std::vector<float> encode(ImageSize size, const std::vector<uint8_t>& rgb) {
    std::vector<float> all;
    const std::vector<Tile> tiles = tower.layout(size).tiles;
    EXPECT_TRUE(tower.open(size, rgb));
    for (int tile = 0; tile < std::ssize(tiles); ++tile) {
      std::vector<float> embeddings(static_cast<size_t>(tiles[tile].tokens) * tower.limits().embedding_width);
      Tower::Encoding state = Tower::Encoding::kUnfinished;
      for (; state == Tower::Encoding::kUnfinished; ++calls) state = tower.encode(tile, embeddings);
      EXPECT_EQ(state, Tower::Encoding::kDone);
      all.insert(all.end(), embeddings.begin(), embeddings.end());
    }
    tower.close();
    return all;
  }

  Weights weights;
  Vocabulary vocabulary;
  std::unique_ptr<Context> context;
  ProjectorTower& tower;
  int calls = 0;
};

// With ggml's own kernels, on weights that are not packed.
std::vector<float> plain_embeddings(const std::string& name, ImageSize size,
                                    const std::vector<uint8_t>& rgb) {
  const llama_model_ptr decoder = load_model(name, false);
  const auto open = reinterpret_cast<decltype(&plateau_open_projector)>(
      dlsym(dlopen(VISION_PLUGIN, RTLD_NOW), "plateau_open_projector"));
  const std::unique_ptr<Projector> projector(
      open({model_path(name + "_projector").c_str(), decoder.get(), nullptr, true,
            [](ggml_log_level, const char*, void*) {}}));
  cpu_function<void(ggml_backend_t, int)>("ggml_backend_set_n_threads")(
      ggml_backend_sched_get_backend(projector->scheduler(), 0), 1);
  const auto image = projector->cut(size.width, size.height, rgb.data());
  std::vector<float> all;
  for (int tile = 0; tile < std::ssize(image->tiles); ++tile) {
    ggml_cgraph& graph = projector->load_graph(*image, tile);
    EXPECT_EQ(ggml_backend_sched_graph_compute(projector->scheduler(), &graph), GGML_STATUS_SUCCESS);
    const ggml_tensor* result = ggml_graph_node(&graph, -1);
    const auto* values = static_cast<const float*>(result->data);
    all.insert(all.end(), values, values + ggml_nelements(result));
  }
  return all;
}

std::vector<uint8_t> noise(ImageSize size, Dice& dice) {
  std::vector<uint8_t> rgb(size.bytes());
  for (uint8_t& value : rgb) value = dice.between(0, 255);
  return rgb;
}

// The length of the difference, as a share of the length of `expected`.
double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  double errors = 0;
  double squares = 0;
  for (size_t at = 0; at < expected.size(); ++at) {
    errors += std::pow(actual.at(at) - expected[at], 2);
    squares += std::pow(expected[at], 2);
  }
  return std::sqrt(errors / squares);
}

int embeddings_of(const ImageLayout& layout) {
  return static_cast<int>(std::ranges::count_if(layout.tokens, is_placeholder));
}

// Blocks that are mapped apart included.
int64_t heap_bytes() { return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd); }

class TowerTest : public testing::TestWithParam<std::string> {};

TEST_P(TowerTest, MatchesPlainMtmd) {
  SeeingModel model(GetParam(), 2, 64);
  Dice dice(1);
  for (const ImageSize size : {ImageSize{64, 64}, ImageSize{333, 150}, ImageSize{97, 410}}) {
    const std::vector<uint8_t> rgb = noise(size, dice);
    const std::vector<float> ours = model.encode(size, rgb);
    const std::vector<float> plain = plain_embeddings(GetParam(), size, rgb);
    ASSERT_EQ(ours.size(), plain.size());
    // ggml rounds GELU's inputs and results to 16 bits. With BF16 weights, each product's inputs have 8.
    EXPECT_LT(relative_error(ours, plain), GetParam().ends_with("bf16") ? 0.01 : 0.002);
    EXPECT_NE(ours, plain) << "Our kernels did not run.";
  }
}

TEST_P(TowerTest, GivesTheSameBitsWhateverItsThreadsAndSlicesAndEarlierImages) {
  Dice dice(2);
  const ImageSize size{400, 300};
  const std::vector<uint8_t> rgb = noise(size, dice);
  SeeingModel whole(GetParam(), 1, 256);
  SeeingModel sliced(GetParam(), 2, 1);
  const ImageSize other{500, 500};
  std::vector<float> unfinished(static_cast<size_t>(sliced.tower.limits().tile_tokens) *
                                sliced.tower.limits().embedding_width);
  ASSERT_TRUE(sliced.tower.open(other, noise(other, dice)));
  ASSERT_EQ(sliced.tower.encode(0, unfinished), Tower::Encoding::kUnfinished);
  sliced.tower.close();
  EXPECT_EQ(whole.encode(size, rgb), sliced.encode(size, rgb));
  EXPECT_GT(sliced.calls, 2 * whole.calls);
}

TEST_P(TowerTest, PlansWithoutWeightsTheBuffersThatItThenHoldsForAnyImage) {
  const SeeingModel estimate(GetParam(), 1, 64, 0, Weights::Mode::kEstimate);
  SeeingModel model(GetParam(), 1, 64);
  EXPECT_EQ(estimate.tower.buffer_bytes(), 0);
  const int64_t planned = estimate.tower.compute_bytes(0);
  EXPECT_EQ(model.tower.buffer_bytes(), planned);
  Dice dice(3);
  for (int image = 0; image < 12; ++image) {
    const ImageSize size{dice.between(16, 900), dice.between(16, 900)};
    const std::vector<uint8_t> rgb = noise(size, dice);
    model.encode(size, rgb);
    ASSERT_EQ(model.tower.buffer_bytes(), planned) << size.width << " x " << size.height;
    const int64_t before = heap_bytes();
    model.encode(size, rgb);
    ASSERT_LT(heap_bytes() - before, 16 << 10);
  }
}

TEST_P(TowerTest, KeepsEveryImageWithinItsLimitOfTokens) {
  Dice dice(4);
  for (const int limit : {16, 64, 80, 101, 300, 2048}) {
    if (limit < 64 && GetParam() == "siglip") continue;
    const SeeingModel model(GetParam(), 1, 64, limit, Weights::Mode::kEstimate);
    const VisionFacts facts = model.tower.facts();
    EXPECT_LE(facts.most_tokens, limit);
    for (int image = 0; image < 2000; ++image) {
      const int most_side = image % 2 == 0 ? 700 : facts.most_side;
      const ImageSize size{dice.between(1, most_side), dice.between(1, most_side)};
      SCOPED_TRACE(testing::Message() << size.width << " x " << size.height << " within " << limit);
      const ImageLayout layout = model.tower.layout(size);
      const bool is_thin = std::max(size.width, size.height) > 16 * std::min(size.width, size.height);
      if (!is_thin) {
        ASSERT_EQ(layout.tiles.empty(), size.pixels() > facts.most_pixels);
      }
      ASSERT_LE(embeddings_of(layout), facts.most_tokens);
      for (const Tile& tile : layout.tiles) ASSERT_LE(tile.tokens, model.tower.limits().tile_tokens);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, TowerTest,
                         testing::Values("smolvlm", "smolvlm_bf16", "qwen35_vision", "qwen35_vision_bf16",
                                         "siglip", "pixtral", "qwen25_vision"),
                         [](const auto& test) { return test.param; });

TEST(Tower, UsesAllOfALimitThatIsNoMoreThanItEnlargesASmallImageTo) {
  const SeeingModel model("qwen25_vision", 1, 64, 64, Weights::Mode::kEstimate);
  EXPECT_EQ(embeddings_of(model.tower.layout({1000, 1000})), 64);
}

// A kind that has no setting for fewer tiles, and the most tokens that an image takes of it.
class FixedTilesTest : public testing::TestWithParam<std::pair<std::string, int>> {};

TEST_P(FixedTilesTest, TakesEveryUsualImageAtItsOwnSizesWhenNoLimitIsGiven) {
  const auto [name, most_tokens] = GetParam();
  SeeingModel model(name, 2, 64);
  EXPECT_EQ(model.tower.facts().most_tokens, most_tokens);
  Dice dice(5);
  for (int image = 0; image < 2000; ++image) {
    const ImageSize size{dice.between(128, 2048), dice.between(128, 2048)};
    ASSERT_FALSE(model.tower.layout(size).tiles.empty()) << size.width << " x " << size.height;
  }
  const ImageSize size{333, 150};
  const std::vector<uint8_t> rgb = noise(size, dice);
  const std::vector<float> ours = model.encode(size, rgb);
  const std::vector<float> plain = plain_embeddings(name, size, rgb);
  ASSERT_EQ(ours.size(), plain.size());
  EXPECT_LT(relative_error(ours, plain), 0.002);
}

TEST_P(FixedTilesTest, RefusesALimitThatOnlySomeShapesCouldKeep) {
  const auto [name, most_tokens] = GetParam();
  const ProjectorSource projector{model_path(name + "_projector"), VISION_PLUGIN, most_tokens * 7 / 8};
  const Weights weights({.path = model_path(name), .projector = projector}, Weights::Mode::kEstimate,
                        kNeverAbandoned);
  EXPECT_TRUE(
      weights.facts().vision_problem.ends_with("needs " + std::to_string(most_tokens) + " for some images."));
}

INSTANTIATE_TEST_SUITE_P(, FixedTilesTest,
                         testing::Values(std::pair("internvl", 13 * 256), std::pair("lfm2_vision", 11 * 256),
                                         std::pair("minicpm", 10 * 64)),
                         [](const auto& test) { return test.param.first; });

}  // namespace
}  // namespace plateau
