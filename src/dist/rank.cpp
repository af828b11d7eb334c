#include "dist/rank.h"

#include <torch/version.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/device.h"
#include "core/log.h"
#include "core/system/machine.h"
#include "core/system/signals.h"
#include "dist/backends.h"
#include "dist/serialization.h"
#include "ops/accelerator.h"

namespace keel::dist {
namespace {

Rank* this_rank = nullptr;
std::terminate_handler handler_before_rank = nullptr;

/// The ranks beside the master reach it on loopback, so they take the address that leads to another machine.
std::string address_for_others(const std::vector<RankPlacement>& placements, int rank) {
  const std::string& own = placements[rank].address;
  const auto far = std::ranges::find_if_not(placements, is_loopback, &RankPlacement::address);
  return is_loopback(own) && far != placements.end() ? own_address_towards(far->address).value_or(own) : own;
}

}  // namespace

Rank::Rank(Assignment assignment, const Watchdog::Options& watchdog)
    : assignment_(std::move(assignment)),
      activity_(std::make_shared<Activity>(CrashRecord::attach(assignment_.crash_record))),
      watchdog_(assignment_.rendezvous, watchdog, assignment_.rank, activity_) {
  this_rank = this;
  // NCCL's failures come as exceptions in a thread of LibTorch's.
  handler_before_rank = std::set_terminate([] {
    if (std::current_exception() && !this_rank->is_done()) this_rank->fail(std::current_exception());
    handler_before_rank();
  });
}

Rank::~Rank() { std::set_terminate(handler_before_rank); }

std::optional<int> Rank::run(const Job& job, const std::optional<config::Config>& given) {
  try {
    store_ = assignment_.rendezvous.connect();
    const config::Config config =
        given ? *given : config::Config::thaw(decode(store_->get(config_key(assignment_.machine))));
    const c10::Device device = choose_device(config);
    std::vector<RankPlacement> placements = exchange_placements(job, config, device);
    std::optional<int> status;
    if (!are_separate_jobs(placements, assignment_.launcher)) {
      status = job.work(config, connect(std::move(placements), device));
    }
    wait_for_all();
    return status;
  } catch (...) {
    fail(std::current_exception());
  }
}

c10::Device Rank::choose_device(const config::Config& config) const {
  if (assignment_.launcher != Launcher::kKeel) return place_rank(config, platform_for(config), assignment_.local_rank);
  if (assignment_.gpu < 0) return c10::kCPU;
  const std::vector<Gpu>& gpus = ops::accelerator().platform.gpus;
  if (assignment_.gpu < std::ssize(gpus)) return gpus[assignment_.gpu].device;
  throw Error(fmt::format("GPU {} is no longer visible.", assignment_.gpu),
              "Check it with nvidia-smi and keel doctor.");
}

std::vector<RankPlacement> Rank::exchange_placements(const Job& job, const config::Config& config, c10::Device device) {
  RankPlacement own{.host = host_name(),
                    .pid = getpid(),
                    .device = device.str(),
                    .machine = machine_identity(),
                    .affinity = affinity_identity(),
                    .address = own_address_towards(assignment_.rendezvous.store.host).value_or(kLoopback),
                    .program = fmt::format("keel {} {}, on LibTorch {}", KEEL_VERSION, job.name, TORCH_VERSION)};
  if (job.subject) own.subject = job.subject(config);
  if (!device.is_cpu()) own.gpu_uuid = ops::gpu_of(device).uuid;
  if (assignment_.launcher != Launcher::kKeel) own.gpus = std::ssize(named_gpus(config, platform_for(config)));

  activity_->change([&](Heartbeat& heartbeat) { heartbeat.device = own.device; });
  activity_->enter(Phase::kConnecting);
  std::vector<std::string> keys(assignment_.world_size);
  for (int rank = 0; rank < assignment_.world_size; ++rank) keys[rank] = fmt::format("seat/{}", rank);
  std::vector<RankPlacement> placements;
  communicate(*activity_, [&] {
    store_->set(keys[assignment_.rank], encode(own));
    for (const Bytes& bytes : store_->multiGet(keys)) placements.push_back(decode(bytes));
  });
  return placements;
}

Group& Rank::connect(std::vector<RankPlacement> placements, c10::Device device) {
  if (assignment_.rank == 0) check_placements(placements, assignment_.launcher);  // the others wait for it in Gloo

  const BackendRequest request{
      .store = store_,
      .rank = assignment_.rank,
      .world_size = assignment_.world_size,
      .device = device,
      .address = assignment_.on_one_machine ? kLoopback : address_for_others(placements, assignment_.rank),
      .on_one_machine = assignment_.on_one_machine};
  const auto backends = std::make_shared<Backends>();
  communicate(*activity_, [&] {
    backends->host = connect_gloo(request);
    backends->device = device.is_cpu() ? backends->host : connect_gpus(request);
  });
  activity_->enter(Phase::kStarting);
  return group_.emplace(assignment_, std::move(placements), device, backends, activity_);
}

// A barrier in the store, so that no rank closes its backends while another still uses them.
void Rank::wait_for_all() {
  constexpr const char* kAllDone = "all done";
  activity_->begin_collective();
  activity_->enter(Phase::kWaiting);
  communicate(*activity_, [&] {
    if (store_->add("done", 1) == assignment_.world_size) {
      for (const char* key : {kOverKey, kAllDone}) store_->set(key, "done");
    }
    store_->wait({kAllDone});
  });
  activity_->enter(Phase::kDone);
  watchdog_.flush();
}

void Rank::disconnect(int status) {
  constexpr double kSecondsToDisconnect = 20;
  if (!group_) return;
  const auto shut_down = [backends = group_->backends(), device = group_->device()] {
    if (!device.is_cpu()) open_device(device);
    backends->device->shutdown();
    *backends = {};
    return true;
  };
  try {
    if (run_with_timeout(kSecondsToDisconnect, shut_down)) return;
  } catch (const std::exception& error) {  // the work is done and saved all the same
    log::write(log::Level::kDetail, "the process group did not shut down: " + first_line_of(error));
  }
  if (assignment_.launcher != Launcher::kKeel) die_if_stopped(status);
  exit_now(status);
}

// The connections stay open until the job is ended, so that no other rank's failed collective is taken for the cause.
void Rank::fail(std::exception_ptr failure) {
  activity_->on_each_stage(nullptr);  // the GPU may be what has failed
  while (failure) {
    try {
      std::rethrow_exception(std::exchange(failure, nullptr));
    } catch (const SharedFailure& shared) {
      failure = shared.to_report;
      if (!failure) activity_->enter(Phase::kWaiting);
    } catch (const std::exception& error) {
      const std::optional<Failure> of_gpu = gpu_fault_behind(error);
      if (!of_gpu && dynamic_cast<const c10::DistError*>(&error) != nullptr) {
        activity_->note_broken_link(link_problem(error));
      }
      if (of_gpu || activity_->read().broken_link.empty()) post(of_gpu.value_or(explain(error)));
    } catch (...) {
      post(explain(std::runtime_error("an exception of unknown type")));
    }
  }
  while (true) std::this_thread::sleep_for(kNoTimeLimit);  // until the launcher or the watchdog ends this process
}

void Rank::post(Failure failure) {
  const bool may_be_its_own = failure.status != kBadInput || !assignment_.on_one_machine;
  if (assignment_.rank != 0 && may_be_its_own) {
    failure.cause = fmt::format("{}: {}", activity_->read().who(assignment_.rank), failure.cause);
  }
  activity_->enter(Phase::kWaiting);  // for its end, and no longer saving
  watchdog_.post(failure);
}

void exit_now(int status) {
  std::fflush(nullptr);
  std::_Exit(status);
}

}  // namespace keel::dist
