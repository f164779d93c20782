// Seeded shapes and requests, for the tests that run many of each.
#pragma once

#include "test/rig.h"

namespace plateau {

// A step takes a millisecond.
constexpr int kMostKeepMs = 60;

inline Shape random_shape(Dice& dice, bool has_states) {
  Shape shape;
  shape.has_states = has_states;
  shape.slots = dice.between(1, 8);
  shape.context = dice.between(48, 96);
  shape.kv_tokens = dice.between(shape.context, 4 * shape.context);
  shape.step_tokens = dice.between(shape.slots, 80);
  shape.step_outputs = dice.between(shape.slots, shape.step_tokens);
  shape.max_top_logprobs = 3;
  shape.prefix_sharing = !dice.one_in(8);
  return shape;
}

inline Request random_request(Dice& dice) {
  Request request =
      plain_request(dice.between(0, 3) * 14, dice.between(0, 24), dice.between(0, 16), dice.between(0, 3));
  request.priority = dice.between(1, 3);
  request.owner = dice.between(0, 2);
  request.adapter = dice.one_in(4) ? dice.between(0, 1) : kNoAdapter;
  request.choices = dice.one_in(4) ? dice.between(2, 3) : 1;
  request.fork = dice.one_in(4) ? dice.between(0, 70) : 0;
  request.keep_ms = dice.one_in(3) ? dice.between(1, kMostKeepMs) : 0;
  request.stream = dice.one_in(2);
  request.sampling.temperature = dice.one_in(2) ? 0 : dice.real(0.5, 2);
  request.sampling.top_p = dice.one_in(2) ? 1 : dice.real(0.3F, 1);
  request.sampling.repetition_penalty = dice.one_in(4) ? 1.3F : 1;
  request.sampling.seed = dice.between(0, 1000);
  request.sampling.ignore_eos = dice.one_in(3);
  if (dice.one_in(4)) request.prompt_logprobs = dice.between(0, 1);
  if (dice.one_in(6)) {
    request.beams = dice.between(request.choices + 1, 4);
    return request;
  }
  if (dice.one_in(4)) request.logprobs = dice.between(0, 3);
  if (request.max_tokens > 0 && dice.one_in(5)) request.probe_tokens = dice.between(1, 6);
  if (dice.one_in(4)) request.stops = {StopString("abb"), StopString("dde")};
  for (int left = dice.one_in(4) ? dice.between(1, 20) : 0; left > 0; --left) {
    request.grammar.push_back(dice.one_in(3) ? Pattern::kAnyEven : dice.between(0, 20));
  }
  return request;
}

}  // namespace plateau
