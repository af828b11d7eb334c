#include "eval/knn.h"

#include "data/source.h"
#include "eval/evaluator.h"
#include "support/models.h"
#include "support/neighbours.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

TEST(Neighbours, VoteAsThePlainDefinitionOverSeveralBlocks) {
  const at::Tensor queries = random_tensor({1100, 6}, 1), voters = random_tensor({2500, 6}, 2);
  const at::Tensor labels = random_tensor({2500}, 3, 0, 7).to(at::kLong);
  for (const auto& [count, temperature] : {std::pair{1, 0.07}, {20, 0.07}, {20, 10.0}, {3000, 0.05}}) {
    eval::Neighbours neighbours(queries, count);
    for (std::int64_t first = 0; first < 2500; first += 300) {
      neighbours.add(voters.slice(0, first, first + 300), labels.slice(0, first, first + 300));
    }
    const at::Tensor winners = at::tensor(neighbours.vote(temperature, dist::Group(at::kCPU)));
    EXPECT_TRUE(winners.equal(plain_knn(queries, voters, labels, count, temperature))) << count << ", " << temperature;
  }
}

TEST(Neighbours, NameNoWinnerWhereAnEmbeddingIsNotFinite) {
  const at::Tensor queries = random_tensor({2, 4}, 1);
  queries[1][2].fill_(NAN);
  eval::Neighbours neighbours(queries, 3);
  neighbours.add(random_tensor({5, 4}, 2), at::full({5}, 4, at::kLong));
  EXPECT_EQ(neighbours.vote(0.07, dist::Group(at::kCPU)), (std::vector<std::int64_t>{4, -1}));
}

TEST(Neighbours, ScoreTheSameWhenTheQueriesTakeSeveralSearches) {
  Settings settings{.model = small_settings("vit"), .probe = {.neighbours = 3}};
  const auto model = scrambled_model(settings.model);
  const dist::Group alone(at::kCPU);
  const auto images = [&](std::int64_t count) { return data::synthetic_images(count, settings.model.image_size, 3); };
  const auto score = [&](std::int64_t limit) {
    settings.train.memory_limit = ByteSize{limit};  // of which the queries get an eighth
    eval::Evaluator evaluator(images(50), images(20), {settings, {}, alone, 7});
    return evaluator.score_knn(*model, "").at(0).to_json();
  };
  EXPECT_EQ(score(96'000), score(1 << 30));
  EXPECT_EQ(score(8).at("images"), 50);
}

}  // namespace
}  // namespace keel::test
