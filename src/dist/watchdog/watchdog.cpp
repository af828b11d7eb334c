#include "dist/watchdog/watchdog.h"

#include <spdlog/fmt/fmt.h>

#include <condition_variable>
#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "dist/launch/messages.h"

namespace keel::dist {
namespace {

constexpr const char* kVerdictKey = "verdict";

std::string report_key(int rank) { return fmt::format("report/{}", rank); }

}  // namespace

class Watchdog::Courier {
 public:
  struct News {
    std::optional<Failure> to_post;
    std::optional<Verdict> verdict;
    std::int64_t rounds = 0;
    bool is_wanted_now = false;
    bool is_dismissed = false;
    bool has_ended = false;
  };

  explicit Courier(const Duty& duty) : duty_(duty), detector_(duty.watched, duty.limits), reports_(duty.watched) {}

  void run(const Session& session) {
    try {
      const StorePointer store = session.connect();
      std::vector<std::string> keys{kVerdictKey};
      for (int i = 0; i < duty_.watched; ++i) keys.push_back(report_key(duty_.first_watched + i));
      for (const std::string& key : keys) store->append(key, {});  // reading a key that is absent would block
      while (!read().is_dismissed) {
        change([](News& news) { news.is_wanted_now = false; });
        go_round(*store, keys);
        wait(kSecondsPerBeat, [](const News& news) { return news.is_wanted_now || news.is_dismissed; });
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the store is gone, which `has_ended` tells
    }
    change([](News& news) { news.has_ended = true; });
  }

  void change(const std::function<void(News&)>& apply) {
    const std::scoped_lock lock(mutex_);
    apply(news_);
    changed_.notify_all();
  }

  void wait(double seconds, const std::function<bool(const News&)>& is_over) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return is_over(news_); });
  }

  [[nodiscard]] News read() const {
    const std::scoped_lock lock(mutex_);
    return news_;
  }

  [[nodiscard]] Report report(int index) const {
    const std::scoped_lock lock(mutex_);
    return reports_.at(index);
  }

 private:
  void go_round(c10d::Store& store, const std::vector<std::string>& keys) {
    if (duty_.activity) {
      duty_.activity->change([](Report& report) { ++report.beats; });
      store.set(report_key(duty_.rank), encode(duty_.activity->read()));
    }
    const std::vector<Bytes> values = store.multiGet(keys);
    std::vector<Report> reports(duty_.watched);
    for (int i = 0; i < duty_.watched; ++i) {
      if (!values[i + 1].empty()) reports[i] = decode(values[i + 1]);
    }
    const std::optional<Verdict> verdict = find_verdict(store, values.front(), reports);
    change([&](News& news) {
      reports_ = std::move(reports);
      if (!news.verdict) news.verdict = verdict;
      ++news.rounds;
    });
  }

  std::optional<Verdict> find_verdict(c10d::Store& store, const Bytes& posted, const std::vector<Report>& reports) {
    if (!posted.empty()) return Verdict{decode(posted).at(0), Verdict::Source::kAnother};
    std::optional<Failure> failure = read().to_post;
    if (!failure && duty_.judges) failure = detector_.consider(reports, clock_.lap());
    if (!failure) return std::nullopt;
    store.set(kOverKey, "failed");
    const Bytes own = encode({*failure, duty_.rank});  // two ranks may post the same words
    const Bytes first = store.compareSet(kVerdictKey, Bytes(), own);
    return Verdict{decode(first).at(0), first == own ? Verdict::Source::kThisProcess : Verdict::Source::kAnother};
  }

  const Duty duty_;
  FailureDetector detector_;
  WakingClock clock_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Report> reports_;
  News news_;
};

Watchdog::Watchdog(const Session& session, const Duty& duty)
    : store_(session.store), duty_(duty), courier_(std::make_shared<Courier>(duty)) {
  std::thread([courier = courier_, session] { courier->run(session); }).detach();
}

Watchdog::~Watchdog() {
  courier_->change([](Courier::News& news) { news.is_dismissed = true; });
  courier_->wait(kSecondsPerBeat, [](const Courier::News& news) { return news.has_ended; });
}

void Watchdog::post(const Failure& failure) {
  courier_->change([&](Courier::News& news) {
    if (news.to_post) return;
    news.to_post = failure;
    news.is_wanted_now = true;
  });
}

std::optional<Verdict> Watchdog::poll() {
  constexpr double kSecondsToPost = 3;
  const Courier::News news = courier_->read();
  const double lap = clock_.lap();
  silent_for_ = std::exchange(rounds_, news.rounds) == news.rounds ? silent_for_ + lap : 0;
  if (news.verdict) return news.verdict;
  if (news.to_post && (news.has_ended || silent_for_ > kSecondsToPost)) return Verdict{*news.to_post};
  const double limit = news.rounds > 0 ? duty_.limits.timeout : duty_.limits.to_join;
  if (!news.has_ended && silent_for_ < limit + kSecondsPerBeat) return std::nullopt;
  return Verdict{lost_store(news.has_ended), Verdict::Source::kLostStore};
}

Report Watchdog::report_of(int rank) const { return courier_->report(rank - duty_.first_watched); }

void Watchdog::flush() {
  constexpr double kMostSeconds = 3;
  const std::int64_t enough = courier_->read().rounds + 2;  // one may have begun with an older report
  for (std::int64_t round = enough - 1; round <= enough; ++round) {
    courier_->change([](Courier::News& news) { news.is_wanted_now = true; });
    courier_->wait(kMostSeconds / 2, [&](const Courier::News& news) { return news.rounds >= round || news.has_ended; });
  }
}

Failure Watchdog::lost_store(bool has_closed) const {
  const bool is_rank = duty_.master.empty();
  const std::string who = is_rank ? report_of(0).who(0) : duty_.master;
  return {
      .cause = fmt::format(
          "{}, the master at {}, {}{}.", who, store_.text(),
          has_closed ? "has gone" : fmt::format("has not answered for {:g} s (launch.timeout)", duty_.limits.timeout),
          is_rank ? ", and was last seen " + report_of(0).doing() : ""),
      .fix = fmt::format("{} {}", kHowToFindSilent, kHowToResume),
      .is_transient = !has_closed};
}

}  // namespace keel::dist
