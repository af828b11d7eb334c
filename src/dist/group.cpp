#include "dist/group.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/scalar_tensor.h>
#include <unistd.h>

#include <algorithm>

#include "core/files.h"
#include "core/log.h"
#include "core/system/machine.h"
#include "dist/backends.h"
#include "dist/serialization.h"
#include "dist/torch_internals.h"

namespace keel::dist {
namespace {

at::Tensor as_tensor(Bytes& bytes) { return at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte); }

at::Tensor size_of(const Bytes& bytes) { return at::scalar_tensor(std::ssize(bytes), at::kLong); }

}  // namespace

Group::Group(c10::Device device)
    : Group({}, {{.host = host_name(), .pid = getpid(), .device = device.str()}}, device, nullptr,
            std::make_shared<Activity>()) {}

Group::Group(Assignment assignment, std::vector<RankPlacement> placements, c10::Device device,
             std::shared_ptr<Backends> backends, std::shared_ptr<Activity> activity)
    : assignment_(std::move(assignment)),
      placements_(std::move(placements)),
      device_(device),
      cores_(share_of_cores(placements_, rank(), usable_cores())),
      backends_(std::move(backends)),
      activity_(std::move(activity)) {}

std::int64_t Group::local_world_size() const {
  return std::ranges::count(placements_, placements_[rank()].machine, &RankPlacement::machine);
}

std::string Group::backend_name() const { return backends_->device->getBackendName() == "nccl" ? "NCCL" : "Gloo"; }

void Group::count_update(std::int64_t update) const {
  activity_->change([&](Heartbeat& heartbeat) { heartbeat.update = update; });
}

std::unique_ptr<GpuWatch> Group::watch_gpu(double timeout) const {
  if (device_.is_cpu()) return nullptr;
  return std::make_unique<GpuWatch>(device_, activity_, backends_ ? std::nullopt : std::optional(timeout));
}

std::shared_ptr<void> Group::mark_writing() const {
  const auto mark = [activity = activity_](bool writes) {
    activity->change([&](Heartbeat& heartbeat) { heartbeat.writes = writes; });
  };
  mark(true);
  return {nullptr, [mark](void* /*nothing*/) { mark(false); }};
}

std::function<at::Tensor()> Group::start_all_gather(const at::Tensor& host) const {
  if (world_size() == 1) return [all = host.unsqueeze(0)] { return all; };
  std::vector<std::int64_t> shape = host.sizes().vec();
  shape.insert(shape.begin(), world_size());
  const at::Tensor all = at::empty(shape, host.options());
  std::vector<std::vector<at::Tensor>> outputs{all.view({world_size(), host.numel()}).unbind()};
  std::vector inputs{host.contiguous().view({host.numel()})};
  activity_->begin_collective();
  return [backends = backends_, activity = activity_, work = backends_->host->allgather(outputs, inputs), all] {
    const Phase before = activity->enter(Phase::kWaiting);
    communicate(*activity, [&] { work->wait(); });
    activity->enter(before);
    return at::Tensor(all);
  };
}

std::vector<nlohmann::json> Group::all_gather_object(const nlohmann::json& own) const {
  if (world_size() == 1) return std::vector(1, own);
  Bytes bytes = encode(own);
  const at::Tensor sizes = start_all_gather(size_of(bytes))();
  bytes.resize(sizes.max().item<std::int64_t>());
  const at::Tensor all = start_all_gather(as_tensor(bytes))();
  std::vector<nlohmann::json> values(world_size());
  for (int rank = 0; rank < world_size(); ++rank) {
    values[rank] =
        decode({all[rank].data_ptr<std::uint8_t>(), static_cast<std::size_t>(sizes[rank].item<std::int64_t>())});
  }
  return values;
}

nlohmann::json Group::broadcast_object(const nlohmann::json& own) const {
  if (world_size() == 1) return own;
  Bytes bytes = encode(own);
  const at::Tensor length = size_of(bytes);
  broadcast({{"length", length}});
  bytes.resize(length.item<std::int64_t>());
  broadcast({{"message", as_tensor(bytes)}});
  return decode(bytes);
}

void Group::broadcast(const NamedTensors& tensors) const {
  if (!backends_) return;
  const Phase before = activity_->enter(Phase::kWaiting);  // NCCL connects within its first call
  for (const auto& [name, tensor] : tensors) {
    std::vector buffer{tensor.detach().contiguous()};
    activity_->begin_collective();
    c10d::Backend& backend = tensor.is_cpu() ? *backends_->host : *backends_->device;
    communicate(*activity_, [&] { backend.broadcast(buffer)->wait(); });
    if (!tensor.is_contiguous()) tensor.detach().copy_(buffer.front());
  }
  activity_->enter(before);
}

void Group::all_reduce(const at::Tensor& tensor, std::optional<double> factor) const {
  const c10d::AllreduceOptions options = factor ? scaled_sum_options(*factor) : c10d::AllreduceOptions();
  std::vector buffer{tensor};
  activity_->enter(Phase::kAllReduce);
  activity_->begin_collective();
  communicate(*activity_, [&] { backends_->device->allreduce(buffer, options)->wait(); });
}

void Group::barrier() const { start_all_gather(at::scalar_tensor(0, at::kByte))(); }

void Group::fail_together(const std::exception_ptr& own) const {
  if (world_size() == 1) std::rethrow_exception(own);
  throw SharedFailure(own);
}

void Group::fail_together(const std::function<Error()>& describe) const {
  fail_together(is_main_rank() ? std::make_exception_ptr(describe()) : nullptr);
}

void Group::keep_output(const std::filesystem::path& output, const std::filesystem::path& log) const {
  if (!backends_) return;
  try {
    make_folder(output.parent_path());
    log::divert_other_output(output);
  } catch (const Error& error) {
    log::warn("its output is not kept: {}", error.cause());
    return;
  }
  log::copy_to(log);
  activity_->change([&](Heartbeat& heartbeat) {
    heartbeat.output = output;
    heartbeat.log = log;
  });
}

}  // namespace keel::dist
