#include "train/examiner.h"

#include <algorithm>
#include <utility>

#include "train/neighbours.h"

namespace keel::train {
namespace {

std::int64_t least_of_all(std::int64_t own, const dist::Group& group) { return std::ranges::min(group.gather(own)); }

}  // namespace

Examiner::Examiner(Exam exam, const Settings& settings, const Compute& compute, const dist::Group& group,
                   std::int64_t batch)
    : exam_(std::move(exam)),
      probe_(settings.probe),
      // Ranks may have limits of their own, and must cut the queries alike.
      query_bytes_(exam_.neighbours ? least_of_all(bytes_for_queries(settings.train), group) : 0),
      of_images_(exam_.images, "validation image", settings, compute, group, batch),
      of_neighbours_(exam_.neighbours, "training image", settings, compute, group, batch) {}

std::optional<Score> Examiner::score(Backbone& model, std::string_view label) {
  std::optional<Score> score;
  if (exam_.classifies) {
    score = of_images_.score(model, label);
    if (!score || !exam_.neighbours) return score;
  }
  std::optional<Score> voted = score_by_neighbours(model, of_images_, of_neighbours_, probe_, label, query_bytes_);
  if (!score || !voted) return voted;
  score->knn_top1 = voted->knn_top1;
  return score;
}

}  // namespace keel::train
