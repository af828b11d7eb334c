#include "dist/reducer.h"

#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "dist/backends.h"
#include "dist/torch_internals.h"
#include "profile/scopes.h"

namespace keel::dist {
namespace {

constexpr std::size_t kMebibyte = 1U << 20U;
constexpr std::int64_t kLargestBucket = 25 * kMebibyte;

/// The buckets, in the order in which backward fills them. The last is small, since no computation overlaps its
/// transfer.
std::vector<std::vector<std::size_t>> assign_buckets(const std::vector<at::Tensor>& parameters) {
  const std::vector<std::size_t> limits{kMebibyte,     2 * kMebibyte,  4 * kMebibyte,
                                        8 * kMebibyte, 16 * kMebibyte, kLargestBucket};
  auto buckets = std::get<0>(c10d::compute_bucket_assignment_by_size(parameters, limits));
  std::ranges::reverse(buckets);
  return buckets;
}

c10::intrusive_ptr<c10d::ProcessGroup> process_group_of(const Group& group) {
  using Type = c10d::ProcessGroup::BackendType;
  const Type type = group.device().is_cuda() ? Type::NCCL : Type::GLOO;
  auto process_group = c10::make_intrusive<c10d::ProcessGroup>(group.rank(), group.world_size());
  process_group->setBoundDeviceId(group.backends()->device->getBoundDeviceId());  // or setBackend would clear it
  process_group->setDefaultBackend(type);
  process_group->setBackend(group.device().type(), type, group.backends()->device);
  return process_group;
}

/// All-reduces each bucket. With a hook LibTorch does not divide by the world size, and an Objective expects the sum.
class AllReduceHook final : public c10d::CppCommHookInterface<std::shared_ptr<Backends>> {
 public:
  AllReduceHook(const Group& group, c10::ScalarType wire, std::optional<DeviceTimestamp>& last_bucket, bool& has_sent)
      : CppCommHookInterface(group.backends()),
        activity_(group.activity()),
        wire_(wire),
        last_bucket_(last_bucket),
        has_sent_(has_sent) {}

  c10::intrusive_ptr<c10::ivalue::Future> runHook(c10d::GradBucket& bucket) override {
    const at::Tensor& gradients = bucket.getBuffer();
    std::vector sent{gradients.to(wire_)};
    has_sent_ = true;
    activity_->begin_collective();
    if (bucket.isLast()) {
      RECORD_USER_SCOPE(profile::kLastBucket);
      last_bucket_.emplace(gradients.device());
      activity_->enter(Phase::kAllReduce);
    }
    c10::intrusive_ptr<c10::ivalue::Future> summed;
    communicate(*activity_, [&] { summed = state_->device->allreduce(sent)->getFuture(); });
    // Gloo's own thread runs this, and must not release the last reference to the process group.
    const auto unpack = [activity = activity_, gradients](c10::ivalue::Future& done) {
      at::Tensor sum;
      communicate(*activity, [&] { sum = done.value().toTensorVector().front(); });
      if (!sum.is_same(gradients)) gradients.copy_(sum);
      return c10::IValue(gradients);
    };
    return summed->then(unpack, c10::TensorType::get());
  }

 private:
  std::shared_ptr<Activity> activity_;
  c10::ScalarType wire_;
  std::optional<DeviceTimestamp>& last_bucket_;
  bool& has_sent_;
};

/// The loss, with a path to each parameter that carries no gradient. The reducer's hook then fires for unused
/// parameters too, so it does not wait for them.
struct ReachAll : torch::autograd::Function<ReachAll> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& loss,
                            at::TensorList parameters) {
    context->saved_data["parameters"] = std::ssize(parameters);
    return loss.clone();
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 torch::autograd::variable_list gradients) {
    gradients.resize(1 + context->saved_data["parameters"].toInt());
    return gradients;
  }
};

}  // namespace

Reducer::Reducer(const Group& group, std::vector<at::Tensor> parameters, c10::ScalarType wire)
    : parameters_(std::move(parameters)) {
  std::erase_if(parameters_, [](const at::Tensor& parameter) { return !parameter.requires_grad(); });
  reducer_ = std::make_unique<FixedBucketReducer>(parameters_, assign_buckets(parameters_), process_group_of(group),
                                                  kMebibyte, kLargestBucket);
  reducer_->register_comm_hook(std::make_unique<AllReduceHook>(group, wire, last_bucket_, has_sent_));
}

Reducer::~Reducer() = default;

DeviceTimestamp Reducer::backward(const at::Tensor& loss) {
  reducer_->prepare_for_forward();
  reducer_->prepare_for_backward({});
  ReachAll::apply(loss, at::TensorList(parameters_)).backward();
  std::optional<DeviceTimestamp> done = std::exchange(last_bucket_, std::nullopt);
  if (!done) throw std::logic_error("backward has not filled the last bucket");
  has_sent_ = false;
  return std::move(*done);
}

bool Reducer::abandon() {
  if (!has_sent_) reducer_->reset();
  return !has_sent_;
}

}  // namespace keel::dist
