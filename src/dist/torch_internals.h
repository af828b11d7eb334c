// All that this folder takes from LibTorch beyond its stable interface, with gloo_declarations/. If a new release
// moves one of these, this file does not compile or a test in tests/dist/torch_internals_test.cpp fails.
#pragma once

#include <torch/version.h>

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/reducer.hpp>
#include <type_traits>

namespace keel::dist {

static_assert(std::is_same_v<decltype(c10d::ProcessGroupGloo::Options::devices),
                             std::vector<std::shared_ptr<gloo::transport::Device>>>,
              "LibTorch no longer holds Gloo's devices by pointer: see src/dist/gloo_declarations");

/// The reducer behind DistributedDataParallel, with buckets that are never rebuilt, and gradients that are views of
/// them.
class FixedBucketReducer final : public c10d::Reducer {
 public:
  FixedBucketReducer(const std::vector<at::Tensor>& parameters, const std::vector<std::vector<std::size_t>>& buckets,
                     const c10::intrusive_ptr<c10d::ProcessGroup>& group, std::int64_t first_bytes,
                     std::int64_t largest_bytes)
      : c10d::Reducer(parameters, buckets, group, {}, largest_bytes, /*find_unused_parameters=*/false,
                      /*gradient_as_bucket_view=*/true, /*param_names=*/{}, first_bytes,
                      /*skip_all_reduce_unused_params=*/false, /*use_python_reducer=*/false
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11
                      ,
                      std::vector<std::int64_t>()
#endif
        ) {
    has_rebuilt_bucket_ = true;  // or it would note the order of every backward pass, for a rebuild that never comes
  }

  /// Drops a backward pass that has thrown.
  void reset() {
    reset_state();
    has_rebuilt_bucket_ = true;
  }

  static_assert(std::is_same_v<decltype(has_rebuilt_bucket_), bool>, "c10d::Reducer tracks its rebuild in a new way");
};

/// An all-reduce in which NCCL multiplies each rank's values by `factor` first. The fields are set directly, because
/// the function that does so has a different name in each release.
inline c10d::AllreduceOptions scaled_sum_options(double factor) {
  c10d::AllreduceOptions options;
  options.reduceOp.op_ = c10d::ReduceOp::PREMUL_SUM;
  options.reduceOp.supplement_ = c10::make_intrusive<c10d::NCCLPreMulSumSupplement>(factor);
  return options;
}

}  // namespace keel::dist
