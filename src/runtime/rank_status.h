// How the ranks learn, at the same point, of what has happened to any of them.
#pragma once

#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "data/loader.h"
#include "dist/group.h"

namespace keel::train {

/// A collective that goes on in the background from its construction to `result`.
class RankStatus {
 public:
  struct Result {
    /// A stop signal that any rank has received, or 0.
    int signal = 0;
    /// Of all ranks.
    std::vector<data::Damage> damaged;
  };

  /// Runs `work`, which must call no collective, and adds the damaged images that it meets to its argument.
  RankStatus(const dist::Group& group, const std::function<void(std::vector<data::Damage>&)>& work);

  /// If any rank's work has thrown, all fail together.
  [[nodiscard]] Result result() const;

 private:
  const dist::Group& group_;
  std::vector<data::Damage> damaged_;
  std::exception_ptr failure_;
  std::function<at::Tensor()> ballots_;
};

/// Throws Error in all ranks if more of that many images are damaged than data.max_damaged allows. `kind` is such as
/// "training image", and `then` follows the fix.
void fail_if_too_damaged(std::int64_t damaged, std::int64_t images, const std::string& kind, const DataSettings& data,
                         const dist::Group& group, std::string_view then);

}  // namespace keel::train
