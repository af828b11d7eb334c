// Tells all ranks, at the same point of their work, of a stop signal, a failure or damaged images in any of them.
#pragma once

#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "data/batch.h"
#include "dist/group.h"
#include "keel/settings.h"

namespace keel::runtime {

/// One all-gather on the host. Each rank does some work of its own, sends its status, and receives those of all.
class RankStatus {
 public:
  struct Result {
    /// A stop signal that any rank has received, or 0.
    int signal = 0;
    /// The damaged images that any rank has met.
    std::vector<data::Damage> damaged;
  };

  explicit RankStatus(const dist::Group& group) : group_(group) {}

  /// Runs `work`. If that throws before the status is sent, all ranks fail together with its exception.
  void sharing_failure(const std::function<void()>& work);
  void add(const std::vector<data::Damage>& damaged) {
    damaged_.insert(damaged_.end(), damaged.begin(), damaged.end());
  }

  /// Starts the all-gather in the background, unless it has been started.
  void send();
  /// Sends, and waits for the other ranks. Throws if the work of any has failed.
  Result receive();
  [[nodiscard]] bool is_sent() const { return static_cast<bool>(gather_); }
  [[nodiscard]] bool is_received() const { return is_received_; }

 private:
  const dist::Group& group_;
  std::vector<data::Damage> damaged_;
  std::exception_ptr failure_;
  std::function<at::Tensor()> gather_;
  bool is_received_ = false;
};

/// Throws Error in all ranks if a larger share of the images is damaged than data.max_damaged allows. `kind` is such as
/// "training image", and `then` follows the fix.
void fail_if_too_damaged(std::int64_t damaged, std::int64_t images, const std::string& kind, const DataSettings& data,
                         const dist::Group& group, std::string_view then = {});

}  // namespace keel::runtime
