#include "data/loader.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <atomic>
#include <bit>

#include "core/random.h"
#include "keel/error.h"

namespace keel::data {

/// What a worker leaves of one sample, beside its pixels.
struct LoadedRow {
  bool is_filled = false;
  std::vector<Erasure> erasures;
  std::vector<Damage> damaged;
  std::exception_ptr failure;
};

namespace {

/// Writes the sample's transformed image to `pixels`. If another image stands in for it, the sample takes that index.
void load_row(const Loader::Job& job, Sample& sample, LoadedRow& row, std::uint8_t* pixels) {
  constexpr std::size_t kMostSubstitutes = 100;
  Random substitutes(Purpose::kSubstitute, sample.index);
  std::string first_fix;
  while (row.damaged.size() < kMostSubstitutes) {
    try {
      std::ranges::copy(job.transform(job.source->open(sample.index), sample.seed).pixels, pixels);
      row.erasures = job.transform.erasures(sample.seed);
      row.is_filled = true;
      return;
    } catch (const InputError& error) {
      if (row.damaged.empty()) first_fix = error.fix();
      row.damaged.push_back({.index = sample.index, .cause = error.cause()});
    }
    if (!job.substitutes_damaged) return;
    sample.index = substitutes.below(job.source->size());
  }
  throw Error(row.damaged.front().cause + " No other image that was tried could be read either.",
              first_fix + " Check the data set, and that its disk is still mounted.");
}

at::Tensor collate_labels(const Source& source, const std::vector<std::int64_t>& indices) {
  std::vector<std::vector<std::int64_t>> rows;
  std::size_t most = 1;
  for (const std::int64_t index : indices) most = std::max(most, rows.emplace_back(source.labels(index)).size());
  std::vector<std::int64_t> padded;
  for (std::vector<std::int64_t>& row : rows) {
    row.resize(most, -1);
    padded.insert(padded.end(), row.begin(), row.end());
  }
  const at::Tensor labels = at::tensor(padded, at::kLong);
  return source.is_multi_label() ? labels.view({std::ssize(rows), static_cast<std::int64_t>(most)}) : labels;
}

}  // namespace

/// A batch that is being loaded. Each of its tasks takes one row after another, until none is left.
struct Loader::Pending {
  void load_rows(const Job& job) {
    for (std::size_t i = next_row++; i < rows.size(); i = next_row++) {
      try {
        load_row(job, sampled.samples[i], rows[i], pixels.data_ptr<std::uint8_t>() + (i * pixels.stride(0)));
      } catch (...) {
        rows[i].failure = std::current_exception();  // so that the first row's is thrown, whichever failed first
      }
    }
  }

  LoadedBatch collate(const Source& source) {
    LoadedBatch batch{.partners = std::move(sampled.partners)};
    std::vector<std::int64_t> filled, seeds;
    for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
      if (rows[i].failure) std::rethrow_exception(rows[i].failure);
      batch.damaged.insert(batch.damaged.end(), rows[i].damaged.begin(), rows[i].damaged.end());
      if (!rows[i].is_filled) continue;
      const auto [index, seed] = sampled.samples[i];
      filled.push_back(i);
      seeds.push_back(std::bit_cast<std::int64_t>(seed));
      batch.indices.push_back(index);
      batch.erasures.push_back(std::move(rows[i].erasures));
    }
    batch.pixels = filled.size() == rows.size() ? pixels : pixels.index_select(0, at::tensor(filled, at::kLong));
    batch.labels = collate_labels(source, batch.indices);
    batch.seeds = at::tensor(seeds, at::kLong);
    return batch;
  }

  SampledBatch sampled;
  at::Tensor pixels;
  std::vector<LoadedRow> rows;
  std::atomic<std::size_t> next_row = 0;
  std::vector<std::future<void>> tasks;
};

Loader::Job Loader::Job::for_training(std::shared_ptr<const Source> source, const Settings& settings,
                                      std::int64_t batches, std::function<SampledBatch(std::int64_t)> samples) {
  return {.source = std::move(source),
          .transform = Transform::for_training(settings),
          .batches = batches,
          .samples = std::move(samples),
          .substitutes_damaged = true};
}

Loader::Job Loader::Job::in_order(const std::shared_ptr<const Source>& source, const Settings& settings,
                                  std::int64_t batch_size, std::optional<Range> images) {
  const Range range = images.value_or(Range{0, source->size()});
  const auto samples = [=](std::int64_t number) {
    SampledBatch batch;
    const std::int64_t first = range.begin + (number * batch_size);
    for (std::int64_t i = first; i < std::min(range.end, first + batch_size); ++i) batch.samples.push_back({i});
    return batch;
  };
  return {source, Transform::for_evaluation(settings), (range.size() + batch_size - 1) / batch_size, samples};
}

Loader::Loader(Job job, std::int64_t workers, c10::Device destination)
    : job_(std::move(job)), workers_(workers), pinned_(!destination.is_cpu()), pool_(workers) {
  prefetch();
}

Loader::~Loader() {
  for (const auto& batch : queue_) batch->next_row = batch->rows.size();  // each worker stops after its image
}

LoadedBatch Loader::next() {
  for (const std::future<void>& task : queue_.front()->tasks) task.wait();
  const std::unique_ptr<Pending> ready = std::move(queue_.front());
  queue_.pop_front();
  ++delivered_;
  prefetch();
  return ready->collate(*job_.source);
}

// Enough that one slow image holds up neither the other workers nor the next step.
std::int64_t Loader::batches_ahead(std::int64_t batch_size, std::int64_t workers) {
  constexpr std::int64_t kFewest = 2;
  constexpr std::int64_t kImagesPerWorker = 8;
  return std::max(kFewest, ((kImagesPerWorker * workers) + batch_size - 1) / batch_size);
}

void Loader::prefetch() {
  const auto [height, width] = job_.transform.size();
  for (std::int64_t ahead = std::ssize(queue_); delivered_ + ahead < job_.batches; ++ahead) {
    if (ahead > 0 && ahead >= batches_ahead(std::ssize(queue_.back()->rows), workers_)) return;
    auto made = std::make_unique<Pending>();
    made->sampled = job_.samples(delivered_ + ahead);
    const std::int64_t rows = std::ssize(made->sampled.samples);
    made->pixels = at::empty({rows, height, width, kChannels}, at::dtype(at::kByte).pinned_memory(pinned_));
    made->rows.resize(rows);
    made->tasks.resize(std::clamp<std::int64_t>(workers_, 1, rows));
    Pending* const batch = queue_.emplace_back(std::move(made)).get();
    for (std::future<void>& task : batch->tasks) task = pool_.submit([this, batch] { batch->load_rows(job_); });
  }
}

std::int64_t loader_workers(const DataSettings& data, const Compute& compute) {
  constexpr std::int64_t kMostByDefault = 16;
  constexpr std::int64_t kLaunchingThreads = 2;  // this one, and that of the backward pass
  const std::int64_t spare = compute.cores - (compute.device.is_cpu() ? 0 : kLaunchingThreads);
  return data.workers.value_or(std::clamp<std::int64_t>(spare, 1, kMostByDefault));
}

}  // namespace keel::data
