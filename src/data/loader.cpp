#include "data/loader.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <bit>
#include <exception>
#include <optional>
#include <utility>

#include "core/random.h"
#include "keel/error.h"

namespace keel::data {

/// A batch that is being filled. Each row is written by one thread; the counters belong to the loader's lock.
class Loader::Pending {
 public:
  Pending(Hand hand, ImageSize size, bool pinned)
      : pixels_(at::empty({std::ssize(hand.samples), size.height, size.width, kChannels},
                          at::dtype(at::kByte).pinned_memory(pinned))),
        partners_(std::move(hand.partners)) {
    for (const Sample& sample : hand.samples) rows_.push_back({.sample = sample});
  }

  [[nodiscard]] std::int64_t size() const { return std::ssize(rows_); }

  void fill(std::int64_t place, const Job& job) noexcept {
    Row& row = rows_[place];
    try {
      const std::optional<Image> image = load(row, job);
      if (!image) return;
      std::ranges::copy(image->pixels, pixels_.data_ptr<std::uint8_t>() + (place * pixels_.stride(0)));
      if (job.erasures) row.erasures = job.erasures(row.sample.seed);
      row.filled = true;
    } catch (...) {
      row.failure = std::current_exception();
    }
  }

  LoadedBatch finish(const Job& job) {
    LoadedBatch batch{.partners = std::move(partners_)};
    std::vector<std::int64_t> places, labels, seeds;
    for (std::int64_t place = 0; place < size(); ++place) {
      Row& row = rows_[place];
      if (row.failure) std::rethrow_exception(row.failure);
      batch.damaged.insert(batch.damaged.end(), row.damaged.begin(), row.damaged.end());
      if (!row.filled) continue;
      places.push_back(place);
      labels.push_back(job.source->label(row.sample.index));
      seeds.push_back(std::bit_cast<std::int64_t>(row.sample.seed));
      batch.indices.push_back(row.sample.index);
      if (job.erasures) batch.erasures.push_back(std::move(row.erasures));
    }
    batch.pixels = std::ssize(places) == size() ? pixels_ : pixels_.index_select(0, at::tensor(places, at::kLong));
    batch.labels = at::tensor(labels, at::kLong);
    batch.seeds = at::tensor(seeds, at::kLong);
    return batch;
  }

  std::int64_t taken = 0;
  std::int64_t finished = 0;

 private:
  struct Row {
    Sample sample;
    bool filled = false;
    std::vector<Erasure> erasures;
    std::vector<Damage> damaged;
    std::exception_ptr failure;
  };

  static std::optional<Image> load(Row& row, const Job& job) {
    constexpr std::size_t kMostSubstitutes = 100;
    Random substitutes(Purpose::kSubstitute, row.sample.index);
    std::string first_fix;
    while (row.damaged.size() < kMostSubstitutes) {
      try {
        return job.transform(job.source->open(row.sample.index), row.sample.seed);
      } catch (const InputError& error) {
        if (row.damaged.empty()) first_fix = error.fix();
        row.damaged.push_back({.index = row.sample.index, .cause = error.cause()});
      }
      if (job.on_damage == OnDamage::kLeaveOut) return std::nullopt;
      row.sample.index = substitutes.below(job.source->size());
    }
    throw Error(row.damaged.front().cause + " No other image that was tried could be read either.",
                first_fix + " Check the data set, and that its disk is still mounted.");
  }

  at::Tensor pixels_;
  std::vector<Partner> partners_;
  std::vector<Row> rows_;
};

Loader::Job Loader::Job::for_training(std::shared_ptr<const Source> source, const Settings& settings,
                                      std::int64_t batches, std::function<Hand(std::int64_t)> hand) {
  return {.source = std::move(source),
          .transform = Transform::for_training(settings),
          .batches = batches,
          .hand = std::move(hand),
          .on_damage = OnDamage::kSubstitute,
          .erasures = [size = settings.model.image_size, augment = settings.augment](std::uint64_t seed) {
            return draw_erasures(size, augment, seed);
          }};
}

Loader::Job Loader::Job::in_order(const std::shared_ptr<const Source>& source, const Settings& settings,
                                  std::int64_t batch_size, std::optional<Range> images) {
  const Range range = images.value_or(Range{0, source->size()});
  return {.source = source,
          .transform = Transform::for_evaluation(settings),
          .batches = (range.size() + batch_size - 1) / batch_size,
          .hand = [=](std::int64_t batch) {
            Hand hand;
            const std::int64_t first = range.begin + (batch * batch_size);
            for (std::int64_t i = first; i < std::min(range.end, first + batch_size); ++i) {
              hand.samples.push_back({.index = i});
            }
            return hand;
          }};
}

Loader::Loader(Job job, std::int64_t workers, c10::Device destination)
    : job_(std::move(job)), workers_(workers), pinned_(!destination.is_cpu()) {
  look_ahead();
  for (std::int64_t i = 0; i < workers; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) {
      const auto has_work = [&] { return !queue_.empty() && queue_.back()->taken < queue_.back()->size(); };
      std::unique_lock lock(mutex_);
      while (work_arrived_.wait(lock, stop, has_work) && !stop.stop_requested()) work(lock);
    });
  }
}

Loader::~Loader() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

LoadedBatch Loader::next() {
  std::unique_lock lock(mutex_);
  const Pending& first = *queue_.front();
  while (workers_ == 0 && first.taken < first.size()) work(lock);
  batch_finished_.wait(lock, [&] { return first.finished == first.size(); });
  const std::unique_ptr<Pending> ready = std::move(queue_.front());
  queue_.pop_front();
  ++delivered_;
  look_ahead();
  lock.unlock();
  work_arrived_.notify_all();
  return ready->finish(job_);
}

// Enough that one slow image holds up neither the other workers nor the next step.
std::int64_t Loader::batches_ahead(std::int64_t batch_size, std::int64_t workers) {
  constexpr std::int64_t kFewest = 2;
  constexpr std::int64_t kImagesPerWorker = 8;
  return std::max(kFewest, ((kImagesPerWorker * workers) + batch_size - 1) / batch_size);
}

void Loader::look_ahead() {
  while (delivered_ + std::ssize(queue_) < job_.batches) {
    const std::int64_t ahead = std::ssize(queue_);
    if (ahead > 0 && ahead >= batches_ahead(queue_.back()->size(), workers_)) return;
    queue_.push_back(std::make_unique<Pending>(job_.hand(delivered_ + ahead), job_.transform.size(), pinned_));
  }
}

void Loader::work(std::unique_lock<std::mutex>& lock) {
  Pending& batch = **std::ranges::find_if(queue_, [](const auto& next) { return next->taken < next->size(); });
  const std::int64_t place = batch.taken++;
  lock.unlock();
  batch.fill(place, job_);
  lock.lock();
  if (++batch.finished == batch.size()) batch_finished_.notify_one();
}

std::int64_t loader_workers(const DataSettings& data, const Compute& compute) {
  constexpr std::int64_t kMostByDefault = 16;
  constexpr std::int64_t kLaunchingThreads = 2;  // this one, and that of the backward pass
  const std::int64_t spare = compute.cores - (compute.device.is_cpu() ? 0 : kLaunchingThreads);
  return data.workers.value_or(std::clamp<std::int64_t>(spare, 1, kMostByDefault));
}

}  // namespace keel::data
