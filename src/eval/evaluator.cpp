#include "eval/evaluator.h"

#include <algorithm>
#include <utility>

#include "eval/knn.h"

namespace keel::train {
namespace {

std::int64_t least_of_all(std::int64_t own, const dist::Group& group) { return std::ranges::min(group.gather(own)); }

}  // namespace

Evaluator::Evaluator(EvalSet eval_set, const Settings& settings, const Compute& compute, const dist::Group& group,
                     std::int64_t batch)
    : eval_set_(std::move(eval_set)),
      probe_(settings.probe),
      // Ranks may have limits of their own, and must cut the queries alike.
      query_bytes_(eval_set_.neighbours ? least_of_all(bytes_for_queries(settings.train), group) : 0),
      of_images_(eval_set_.images, "validation image", settings, compute, group, batch),
      of_neighbours_(eval_set_.neighbours, "training image", settings, compute, group, batch) {}

std::optional<Score> Evaluator::score(Backbone& model, std::string_view label) {
  std::optional<Score> score;
  if (eval_set_.classifies) {
    score = of_images_.score(model, label);
    if (!score || !eval_set_.neighbours) return score;
  }
  std::optional<Score> voted = score_by_neighbours(model, of_images_, of_neighbours_, probe_, label, query_bytes_);
  if (!score || !voted) return voted;
  score->knn_top1 = voted->knn_top1;
  return score;
}

}  // namespace keel::train
