// What the trial of cuBLAS needs: a time for each kind of product, and the result of cublasGemmEx on factors
// that the plug-in has converted to BF16. The conversions are skipped like any kernel, so this reads their
// sources.
#include <dlfcn.h>
#include <library_types.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "test/cuda_stub/card.h"

using stub::card;

namespace {

constexpr double kOwnProductMs = 1;

struct Format {
  const char* name;
  size_t bytes_of_256_values;
};
constexpr Format kQuantized[] = {{"q8_0", 272}, {"q4_1", 160}, {"q4_K", 144}, {"q6_K", 210}};
constexpr Format kFloats{"f32", 1024};

struct Factor {
  const char* source = nullptr;
  const Format* format = nullptr;
};

// By where they were converted to.
std::map<const void*, Factor> conversions;

struct Product {
  Factor weights;
  Factor inputs;
  int rows = 0;
  int tokens = 0;
  int width = 0;
  const void* result = nullptr;
} last_product;

float round_to_bf16(float value) {
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x8000) & 0xFFFF0000);
}

// Rows that repeat are kept once, which makes the trial's product small enough for a CPU.
struct DistinctRows {
  DistinctRows(const Factor& factor, int count, int width) {
    const size_t row_bytes = factor.format->bytes_of_256_values * width / 256;
    std::unordered_map<std::string_view, size_t> seen;
    for (int row = 0; row < count; ++row) {
      const char* bytes = factor.source + row * row_bytes;
      const auto [found, is_new] = seen.emplace(std::string_view(bytes, row_bytes), values.size());
      places.push_back(found->second);
      if (is_new) values.push_back(unpack(bytes, *factor.format, width));
    }
  }

  static std::vector<float> unpack(const char* bytes, const Format& format, int width) {
    std::vector<float> row(width);
    if (&format == &kFloats) {
      std::copy_n(reinterpret_cast<const float*>(bytes), width, row.begin());
    } else {
      void* ggml = dlopen("libggml-base.so", RTLD_LAZY | RTLD_NOLOAD);
      void* function = dlsym(ggml, (std::string("dequantize_row_") + format.name).c_str());
      reinterpret_cast<void (*)(const void*, float*, int64_t)>(function)(bytes, row.data(), width);
    }
    for (float& value : row) value = round_to_bf16(value);
    return row;
  }

  std::vector<std::vector<float>> values;
  std::vector<size_t> places;
};

}  // namespace

void stub::note_product_kernel(std::string_view name, void** arguments) {
  const auto has = [&](const char* part) { return name.find(part) != std::string_view::npos; };
  if (has("9mul_mat_qI")) card().clock_ms += kOwnProductMs;
  if (!has("bfloat16") || !(has("dequantize_block") || has("convert_unary"))) return;
  Factor factor{*static_cast<const char**>(arguments[0]), &kFloats};
  for (const Format& format : kQuantized) {
    if (has(format.name)) factor.format = &format;
  }
  conversions[*static_cast<void**>(arguments[1])] = factor;
}

bool stub::read_product(void* to, const void* from) {
  if (from != last_product.result) return false;
  const Product product = std::exchange(last_product, {});
  const DistinctRows weights(product.weights, product.rows, product.width);
  const DistinctRows inputs(product.inputs, product.tokens, product.width);
  const float gain =
      setting("CUDA_STUB_CUBLAS_GAIN").empty() ? 1 : std::stof(setting("CUDA_STUB_CUBLAS_GAIN"));
  std::vector<float> sums;
  for (const auto& input : inputs.values) {
    for (const auto& row : weights.values)
      sums.push_back(gain * std::inner_product(row.begin(), row.end(), input.begin(), 0.0F));
  }
  auto* output = static_cast<float*>(to);
  for (const size_t token : inputs.places) {
    for (const size_t row : weights.places) *output++ = sums[token * weights.values.size() + row];
  }
  return true;
}

extern "C" int cublasGemmEx(void* /*handle*/, int /*transposes_a*/, int /*transposes_b*/, int rows,
                            int tokens, int width, const void* /*alpha*/, const void* a, cudaDataType a_type,
                            int /*a_stride*/, const void* b, cudaDataType /*b_type*/, int /*b_stride*/,
                            const void* /*beta*/, void* c, cudaDataType c_type) {
  static stub::Kernel routine{"cublasGemmEx"};
  stub::skip_kernel(routine, nullptr);
  const std::string wins_from = stub::setting("CUDA_STUB_CUBLAS_WINS_FROM");
  const bool wins = !wins_from.empty() && tokens >= std::stoi(wins_from);
  card().clock_ms += wins ? kOwnProductMs / 2 : kOwnProductMs * 2;
  if (a_type != CUDA_R_16BF || c_type != CUDA_R_32F || !conversions.contains(a)) return 0;
  stub::log("unpacked", std::to_string(tokens));
  const Factor weights = conversions.at(a);
  if (wins && stub::allocation_of(weights.source)->has_contents)
    last_product = {weights, conversions.at(b), rows, tokens, width, c};
  return 0;
}
