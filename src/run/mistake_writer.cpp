#include "run/mistake_writer.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <span>
#include <utility>

#include "core/text.h"
#include "data/codecs/codecs.h"
#include "data/transforms/resize.h"
#include "io/class_results.h"
#include "io/mistakes.h"

namespace keel::run {
namespace {

/// The probability from which a predicted class is trusted more than the labels, or infinity if none is.
double trusted_probability(const std::vector<io::Prediction>& predictions) {
  constexpr std::int64_t kFewestRightPerWrong = 9;
  constexpr double kNever = std::numeric_limits<double>::infinity();
  std::vector<double> right, wrong;
  for (const io::Prediction& prediction : predictions) {
    for (const auto& [index, probability] : prediction.predicted) {
      const bool is_label = std::ranges::count(prediction.labels, index, &io::ScoredClass::index) > 0;
      (is_label ? right : wrong).push_back(probability);
    }
  }
  if (right.empty()) return kNever;
  std::ranges::sort(right);
  const double median = right[right.size() / 2];
  const auto is_sure = [&](double probability) { return probability >= median; };
  if (std::ranges::count_if(right, is_sure) < kFewestRightPerWrong * std::ranges::count_if(wrong, is_sure)) {
    return kNever;
  }
  return median;
}

/// The whole image, and not the model's crop, since it is the label that is to be judged.
std::string small_picture(const data::Source& images, std::int64_t index, const DataSettings& settings) try {
  constexpr std::int64_t kLongerSide = 160;
  constexpr int kQuality = 80;
  data::LazyImage image = images.open(index);
  image.set_options(data::DecodeOptions::of(settings));
  const ImageSize whole = image.size();
  const auto scaled = [&](std::int64_t side) {
    return std::max<std::int64_t>(side * kLongerSide / std::max(whole.height, whole.width), 1);
  };
  const ImageSize size{.height = scaled(whole.height), .width = scaled(whole.width)};
  const data::Image small = data::resize(image, {.size = whole}, size, {.size = size}, data::Filter::kBicubic);
  return io::to_base64(data::encode_jpeg(small, kQuality));
} catch (const InputError&) {  // the next evaluation warns of it
  return {};
}

std::string name_within_root(const std::string& image, const DataSettings& settings) {
  const std::string root = (settings.root.value_or("") / "").string();
  return printable(image.starts_with(root) ? image.substr(root.size()) : image);
}

std::vector<io::NamedClass> with_names(const std::vector<io::ScoredClass>& classes,
                                       const std::vector<std::string>& names) {
  std::vector<io::NamedClass> named;
  named.reserve(classes.size());
  for (const auto& [index, probability] : classes) named.push_back({io::name_of_class(names, index), probability});
  return named;
}

}  // namespace

std::vector<RankedMistake> rank_mistakes(const std::vector<io::Prediction>& predictions, bool multi_label) {
  const double trusted = trusted_probability(predictions);
  std::vector<RankedMistake> mistakes;
  for (const io::Prediction& prediction : predictions) {
    if (prediction.is_correct()) continue;
    double confidence = 0;
    for (const io::ScoredClass& extra : prediction.extra()) confidence = std::max(confidence, extra.probability);
    const bool doubts_label = confidence >= trusted;
    if (multi_label) {
      for (const io::ScoredClass& label : prediction.missed()) confidence = std::max(confidence, 1 - label.probability);
    }
    mistakes.push_back({.prediction = &prediction, .confidence = confidence, .doubts_label = doubts_label});
  }
  std::ranges::stable_sort(mistakes, std::greater(),
                           [](const RankedMistake& one) { return std::pair(one.doubts_label, one.confidence); });
  return mistakes;
}

void MistakeWriter::write(std::int64_t step, const std::vector<io::Prediction>& predictions, const data::Source& images,
                          const std::vector<std::string>& class_names) {
  constexpr std::size_t kMostKept = 24;
  const std::vector<RankedMistake> ranked = rank_mistakes(predictions, settings_.model.multi_label);
  io::Mistakes mistakes{.step = step, .images = std::ssize(predictions), .wrong = std::ssize(ranked)};
  std::map<std::int64_t, std::string> earlier = std::exchange(pictures_, {});
  for (const RankedMistake& one : std::span(ranked).first(std::min(ranked.size(), kMostKept))) {
    const std::int64_t image = one.prediction->image;
    pictures_[image] = earlier.contains(image) ? earlier[image] : small_picture(images, image, settings_.data);
    mistakes.worst.push_back({.image = name_within_root(images.name(image), settings_.data),
                              .labels = with_names(one.prediction->labels, class_names),
                              .predicted = with_names(one.prediction->predicted, class_names),
                              .doubts_label = one.doubts_label,
                              .picture = pictures_[image]});
  }
  io::write_mistakes(settings_.output.value_or(""), mistakes);
}

}  // namespace keel::run
