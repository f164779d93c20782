// Scores and vectors on random shapes, against values that are worked out with no engine.
#include "test/random_jobs.h"
#include "test/rig.h"

namespace plateau {
namespace {

// The parameter says whether the model has states.
class Measured : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Measures, Measured, testing::Bool());

// What the fake model gives after these tokens, worked out with no engine.
std::vector<float> outputs_after(std::span<const Token> tokens) {
  uint64_t hash = 0;
  for (const Token token : tokens) hash = FakeModel::fold(FakeModel::fold(hash, token), kNoAdapter);
  return FakeModel::logits_for(hash);
}

double logprob_of(std::span<const Token> probe, std::vector<Token> context) {
  double logprob = 0;
  for (const Token token : probe) {
    const std::vector<float> logits = outputs_after(context);
    double total = 0;
    for (const float logit : logits) total += std::exp(logit);
    logprob += logits[token] - std::log(total);
    context.push_back(token);
  }
  return logprob;
}

TEST_P(Measured, AProbeIsScoredAfterThePromptAndTheTokensThatItKeeps) {
  int checked = 0;
  for (uint64_t seed = 0; seed < 40 && !HasFailure(); ++seed) {
    Dice dice(seed);
    Rig rig(random_shape(dice, GetParam()), {2, 100, {}, true});
    std::map<JobId, Request> requests;
    for (int count = 0; count < 6; ++count) {
      Request request = random_request(dice);
      request.adapter = kNoAdapter;
      request.probe_tokens = dice.between(1, 6);
      requests[rig.submit(request)] = request;
    }
    rig.drain();
    for (const auto& [id, sent] : rig.probes) {
      Answer& answer = rig.records[id].answer;
      ASSERT_EQ(answer.measures.size(), sent.list.size());
      auto tokens = std::span(sent.tokens);
      for (size_t index = 0; index < sent.list.size(); ++index, ++checked) {
        const Probe& probe = sent.list[index];
        std::vector<Token> context = requests[id].prompt;
        std::copy_n(answer.tokens[probe.choice].begin(), probe.kept, std::back_inserter(context));
        EXPECT_NEAR(answer.measures[index], logprob_of(tokens.first(probe.tokens), context), 1e-3);
        tokens = tokens.subspan(probe.tokens);
      }
    }
  }
  EXPECT_GT(checked, 300);
}

TEST_P(Measured, NextTokensAreScoredAfterTheWholePrompt) {
  for (uint64_t seed = 0; seed < 30 && !HasFailure(); ++seed) {
    Dice dice(seed);
    Rig rig(random_shape(dice, GetParam()));
    std::map<JobId, Request> requests;
    for (int count = 0; count < 20; ++count) {
      Request request = plain_request(20, dice.between(0, 12), 0, dice.between(0, 2));
      request.next_tokens = {dice.between(0, 20), dice.between(0, 20)};
      requests[rig.submit(in_scope(request, 1))] = request;
      if (dice.one_in(3)) rig.step();
    }
    rig.drain();
    for (const auto& [id, request] : requests) {
      for (size_t at = 0; at < request.next_tokens.size(); ++at) {
        EXPECT_NEAR(rig.records[id].answer.measures.at(at),
                    logprob_of(std::span(request.next_tokens).subspan(at, 1), request.prompt), 1e-4);
      }
    }
  }
}

TEST(Measures, LogprobsChangeNoAnswerOfAGrammar) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Dice dice(seed);
    Rig rig;
    Request request = plain_request(0, 5, 16, seed);
    request.sampling.temperature = 1;
    for (int left = 12; left > 0; --left)
      request.grammar.push_back(dice.one_in(3) ? Pattern::kAnyEven : dice.between(0, 20));
    const JobId plain = rig.submit(request);
    request.logprobs = 0;
    const JobId scored = rig.submit(request);
    rig.drain();
    EXPECT_EQ(rig.records[scored].answer.tokens, rig.records[plain].answer.tokens);
    EXPECT_EQ(rig.records[scored].answer.scores[0].size(), 12);
  }
}

TEST_P(Measured, EachPromptOfAnEmbeddingModelGetsItsOwnVector) {
  for (uint64_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
    Dice dice(seed);
    Shape shape = random_shape(dice, GetParam());
    // No encoder has states.
    const size_t kinds = GetParam() ? 2 : 3;
    shape.pooling = std::array{Pooling::kLastToken, Pooling::kMean, Pooling::kWholePrompt}[seed % kinds];
    shape.vector_width = FakeModel::kTokens;
    shape.prefix_sharing = shape.pooling == Pooling::kLastToken;
    if (shape.pooling == Pooling::kWholePrompt)
      shape.step_tokens = std::max(shape.step_tokens, shape.context);
    Rig rig(shape);
    std::map<JobId, std::vector<Token>> prompts;
    for (int count = 0; count < 30; ++count) {
      const Request request =
          plain_request(dice.between(0, 1) * 20, dice.between(1, 24), 0, dice.between(0, 3));
      prompts[rig.submit(in_scope(request, 1))] = request.prompt;
      if (dice.one_in(3)) rig.step();
    }
    rig.drain();
    for (const auto& [id, prompt] : prompts) {
      const size_t first = shape.pooling == Pooling::kMean ? 1 : prompt.size();
      double expected = 0;
      for (size_t end = first; end <= prompt.size(); ++end)
        expected += outputs_after(std::span(prompt).first(end))[5];
      EXPECT_NEAR(rig.records[id].answer.measures.at(5),
                  expected / static_cast<double>(prompt.size() + 1 - first), 1e-4);
      EXPECT_EQ(rig.records[id].receipt.retained_bytes, 0);
    }
  }
}

TEST(Measures, AnEncodersPromptThatGivesNanFailsAlone) {
  constexpr Token kBad = 22;
  for (uint64_t seed = 0; seed < 40 && !HasFailure(); ++seed) {
    Dice dice(seed);
    Shape shape = random_shape(dice, false);
    shape.pooling = Pooling::kWholePrompt;
    shape.vector_width = FakeModel::kTokens;
    shape.prefix_sharing = false;
    shape.step_tokens = std::max(shape.step_tokens, shape.context);
    Rig rig(shape);
    rig.model.nan_token = kBad;
    std::map<JobId, std::vector<Token>> prompts;
    for (int count = 0; count < 30; ++count) {
      Request request = plain_request(dice.between(1, 7), 0, 0);
      request.prompt.push_back(dice.one_in(6) ? kBad : dice.between(0, 20));
      prompts[rig.submit(request)] = request.prompt;
      if (dice.one_in(8)) rig.step();
    }
    rig.drain();
    for (const auto& [id, prompt] : prompts) {
      const Record& record = rig.records[id];
      const bool is_bad = prompt.back() == kBad;
      EXPECT_EQ(record.code, is_bad ? "invalid_logits" : "") << "seed " << seed << ", job " << id;
      EXPECT_EQ(record.answer.measures, is_bad ? std::vector<float>() : outputs_after(prompt));
      EXPECT_EQ(record.receipt.retained_bytes, 0);
    }
  }
}

}  // namespace
}  // namespace plateau
