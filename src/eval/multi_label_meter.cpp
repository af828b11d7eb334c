#include "eval/multi_label_meter.h"

#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/tensor.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

#include "data/multi_hot.h"

namespace keel::eval {
namespace {

/// `logits` are those of a class's images in ascending order, and `reaching` counts all images that reach each of them.
double average_precision(const std::vector<float>& logits, const std::int64_t* reaching) {
  double sum = 0;
  for (std::size_t i = 0; i < logits.size(); ++i) {
    const auto hits = logits.end() - std::ranges::lower_bound(logits, logits[i]);
    sum += static_cast<double>(hits) / static_cast<double>(reaching[i]);
  }
  return logits.empty() ? 0 : sum / static_cast<double>(logits.size());
}

}  // namespace

void MultiLabelMeter::open_temporary_file() {
  std::string path = (fs::temp_directory_path() / "keel-logits-XXXXXX").string();
  const int descriptor = ::mkstemp(path.data());
  if (descriptor < 0) fail_to_write(path, errno);
  ::close(descriptor);
  writer_.emplace(File::open_to_append(path));
  reader_.emplace(File::open_to_read(path));
  fs::remove(path);
}

void MultiLabelMeter::add(const at::Tensor& logits, const at::Tensor& labels) {
  const at::Tensor given = logits.cpu(), targets = data::multi_hot(labels.cpu(), classes_);
  const at::Tensor losses = at::binary_cross_entropy_with_logits(given.to(at::kDouble), targets.to(at::kDouble));
  const auto rows = static_cast<double>(given.size(0));
  loss_ +=
      given.isfinite().all().item<bool>() ? losses.item<double>() * rows : std::numeric_limits<double>::quiet_NaN();
  images_ += given.size(0);

  // A NaN could not be sorted. The loss reports it.
  const at::Tensor ordered = given.nan_to_num(std::numeric_limits<float>::lowest()).contiguous();
  const auto values = ordered.accessor<float, 2>(), is_label = targets.accessor<float, 2>();
  for (std::int64_t row = 0; row < values.size(0); ++row) {
    for (std::int64_t label = 0; label < classes_; ++label) {
      if (is_label[row][label] > 0) {
        positives_.insert(positives_.end(), {static_cast<double>(label), values[row][label]});
      }
    }
  }
  logits_.insert(logits_.end(), values.data(), values.data() + ordered.numel());
  const std::size_t bytes = logits_.size() * sizeof(float);
  if (std::cmp_less(2 * bytes, most_bytes_)) return;  // the vector may hold twice its size
  if (!writer_) open_temporary_file();
  if (writer_) writer_->write({reinterpret_cast<const char*>(logits_.data()), bytes});
  logits_.clear();
}

at::Tensor MultiLabelMeter::count_reaching(const std::vector<std::vector<float>>& bounds) const {
  std::vector<std::int64_t> starts{0};
  for (const std::vector<float>& own : bounds) starts.push_back(starts.back() + std::ssize(own));
  // Each logit is first counted at the highest bound that it reaches.
  std::vector<std::int64_t> counts(starts.back());
  std::int64_t label = 0;
  const auto count = [&](std::span<const float> logits) {
    for (const float logit : logits) {
      const auto reached = std::ranges::upper_bound(bounds[label], logit) - bounds[label].begin();
      if (reached > 0) ++counts[starts[label] + reached - 1];
      if (++label == classes_) label = 0;
    }
  };
  constexpr std::int64_t kPieceBytes = 1 << 20;
  const std::int64_t bytes = reader_ ? reader_->size() : 0;
  for (std::int64_t offset = 0; reader_ && offset < bytes; offset += kPieceBytes) {
    std::vector<float> piece(std::min(kPieceBytes, bytes - offset) / sizeof(float));
    reader_->read_at(offset, {reinterpret_cast<char*>(piece.data()), piece.size() * sizeof(float)});
    count(piece);
  }
  count(logits_);
  for (std::size_t own = 0; own < bounds.size(); ++own) {
    const auto last = counts.rend() - starts[own + 1];
    std::partial_sum(last, counts.rend() - starts[own], last);
  }
  return at::tensor(counts, at::kLong);
}

Score MultiLabelMeter::score(std::int64_t damaged, const dist::Group& group) const {
  const at::Tensor totals =
      group.start_all_gather(at::tensor({static_cast<double>(images_), loss_}, at::kDouble))().sum(0);
  const at::Tensor positives =
      gather_rows(at::tensor(positives_, at::kDouble).view({std::ssize(positives_) / 2, 2}), group);
  std::vector<std::vector<float>> of_labels(classes_);
  const auto rows = positives.accessor<double, 2>();
  for (std::int64_t i = 0; i < rows.size(0); ++i) {
    of_labels[std::llround(rows[i][0])].push_back(static_cast<float>(rows[i][1]));
  }
  for (std::vector<float>& logits : of_labels) std::ranges::sort(logits);

  const auto sum_of_ranks = [&](const std::vector<std::vector<float>>& bounds) {
    const at::Tensor own = count_reaching(bounds);
    return own.numel() == 0 ? own : group.start_all_gather(own)().sum(0);
  };
  const float least = least_predicted_logit(threshold_);
  const at::Tensor reaching = sum_of_ranks(of_labels);
  const at::Tensor predicted = sum_of_ranks(std::vector(classes_, std::vector{least}));

  Score score{.images = std::llround(totals[0].item<double>()), .damaged = damaged};
  io::LabelResult all;
  double precisions = 0, classes_with_images = 0;
  for (std::int64_t label = 0; label < classes_; ++label) {
    const std::vector<float>& logits = of_labels[label];
    const io::LabelResult& result = score.labels.emplace_back(io::LabelResult{
        .images = std::ssize(logits),
        .predicted = predicted.const_data_ptr<std::int64_t>()[label],
        .correct = logits.end() - std::ranges::lower_bound(logits, least),
        .average_precision = 100 * average_precision(logits, reaching.const_data_ptr<std::int64_t>() + all.images)});
    all.images += result.images;
    all.predicted += result.predicted;
    all.correct += result.correct;
    precisions += result.average_precision;
    classes_with_images += logits.empty() ? 0 : 1;
  }
  score.metrics = {{"map", precisions / std::max(classes_with_images, 1.0)},
                   {"macro_f1", macro_f1(score.labels)},
                   {"micro_f1", all.f1()},
                   {"loss", totals[1].item<double>() / static_cast<double>(score.images)}};
  return score;
}

}  // namespace keel::eval
