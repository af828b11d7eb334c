// Where gradients are reduced: an all-reduce for each bucket during backward, as in DistributedDataParallel.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <vector>

#include "core/device.h"
#include "dist/group.h"

namespace keel::dist {

class FixedBucketReducer;

class Reducer {
 public:
  /// The parameters are on the group's device, in the order of the forward pass. The group is distributed. Gradients
  /// travel as `wire`, and are summed in it.
  Reducer(const Group& group, std::vector<at::Tensor> parameters, c10::ScalarType wire);
  ~Reducer();
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;

  /// The last backward pass of an update; the others are plain ones. Afterwards each parameter has the sum over the
  /// ranks of all that they have accumulated, where one that took no part counts as zero. Never waits for a GPU.
  /// Returns when this rank had done its own work.
  DeviceTimestamp backward(const at::Tensor& loss);

  /// After a `backward` that has thrown. False if it had begun to send; otherwise the update can be made again.
  [[nodiscard]] bool abandon();

 private:
  std::vector<at::Tensor> parameters_;
  std::optional<DeviceTimestamp> last_bucket_;
  bool has_sent_ = false;
  std::unique_ptr<FixedBucketReducer> reducer_;
};

}  // namespace keel::dist
