// The stand-in's streams and allocators: each fault of order spoils a result, and its sound form does not.
#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>

#include <set>

#include "core/device.h"
#include "stand_in/workspace.h"
#include "support/stand_in/streams.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

class Streams : public testing::Test {
 protected:
  ~Streams() override {
    stand_in::synchronize();
    stand_in::set_seed(0);
  }

  static void make_wait(c10::Stream waiter, c10::Stream other) {
    c10::Event event(stand_in::kType);
    event.record(other);
    event.block(waiter);
  }

  /// On the current stream.
  [[nodiscard]] at::Tensor upload(const at::Tensor& pinned) const {
    return pinned.to(gpu, at::kFloat, /*non_blocking=*/true);
  }

  [[nodiscard]] at::Tensor on_side(const std::function<at::Tensor()>& work) const {
    const c10::StreamGuard guard(side);
    return work();
  }

  static bool is_poison(const at::Tensor& x) { return x.cpu().isnan().all().item<bool>(); }

  const c10::Device gpu{stand_in::kType, 1};
  const c10::Stream usual = current_stream(gpu);
  const c10::Stream side = c10::impl::getDeviceGuardImpl(gpu.type())->getStreamFromGlobalPool(gpu);
  const at::Tensor values = random_tensor({4, 4}, 1);
};

TEST_F(Streams, RunNothingUntilTheHostWaits) {
  const at::Tensor back = at::empty({4, 4}, at::dtype(at::kFloat).pinned_memory(true));
  back.copy_(send(values, gpu).mul(2).relu(), /*non_blocking=*/true);
  EXPECT_TRUE(is_poison(back));
  usual.synchronize();
  EXPECT_TRUE(is_near(back, values.mul(2).relu(), 0));
}

TEST_F(Streams, HaveNoTimeForAnEventThatIsStillQueued) {
  const DeviceTimestamp start(gpu);
  const at::Tensor x = send(values, gpu);
  const DeviceTimestamp end(gpu);
  EXPECT_THAT(error_of<c10::Error>([&] { std::ignore = start.seconds_until(end); }), says("must be completed"));
  stand_in::synchronize();
  EXPECT_GT(start.seconds_until(end), 0);
}

TEST_F(Streams, ShowADroppedWait) {
  const auto doubled = [&](bool waits) {
    const at::Tensor sent = on_side([&] { return upload(values.pin_memory()); });
    if (waits) make_wait(usual, side);
    return sent.mul(2).cpu();
  };
  EXPECT_TRUE(is_near(doubled(true), values.mul(2), 0));
  EXPECT_TRUE(is_poison(doubled(false)));
}

TEST_F(Streams, ShowADroppedWaitEvenIfTheHostThenWaitsForBothStreams) {
  const auto copied = [&](bool waits) {
    const at::Tensor made = send(values, gpu).mul(2);
    if (waits) make_wait(side, usual);
    const at::Tensor copy = on_side([&] { return made.clone(); });
    make_wait(usual, side);
    return copy.cpu();
  };
  EXPECT_TRUE(is_near(copied(true), values.mul(2), 0));
  EXPECT_TRUE(is_poison(copied(false)));
}

TEST_F(Streams, ShowAPinnedBufferThatIsReusedEarly) {
  const auto first_of_two = [&](bool waits) {
    const at::Tensor buffer = values.pin_memory();
    const at::Tensor first = upload(buffer);
    if (waits) usual.synchronize();
    buffer.fill_(7);
    return first.cpu();
  };
  EXPECT_TRUE(is_near(first_of_two(true), values, 0));
  EXPECT_TRUE(first_of_two(false).eq(7).all().item<bool>());
}

// LibTorch knows a block by its tensor, and not by its address.
TEST_F(Streams, KeepAFreedPinnedBlockOnlyForTheCopiesThatLibTorchKnowsOf) {
  const auto sent = [&](bool is_known) {
    const at::Tensor buffer = values.pin_memory();
    return upload(is_known ? buffer : at::from_blob(buffer.data_ptr(), buffer.sizes()));
  };
  EXPECT_TRUE(is_near(sent(true).cpu(), values, 0));
  EXPECT_TRUE(is_poison(sent(false)));
}

TEST_F(Streams, ShowATensorThatIsFreedWhileACopyReadsIt) {
  const auto copied = [&](bool records) {
    at::Tensor source = send(values, gpu).mul(2);
    make_wait(side, usual);
    const at::Tensor copy = on_side([&] { return source.clone(); });
    if (records) source.record_stream(side);
    source.reset();
    make_wait(usual, side);
    return copy.cpu();
  };
  EXPECT_TRUE(is_near(copied(true), values.mul(2), 0));
  EXPECT_TRUE(is_poison(copied(false)));
}

TEST_F(Streams, ShowAWriteToANewBlockThatItsOwnStreamMayStillUse) {
  const auto written = [&](bool waits) {
    const at::Tensor earlier = send(values, gpu);
    const at::Tensor target = at::empty({4, 4}, gpu);
    if (waits) make_wait(side, usual);
    std::ignore = on_side([&] { return target.fill_(7); });
    make_wait(usual, side);
    return target.cpu();
  };
  EXPECT_TRUE(written(true).eq(7).all().item<bool>());
  EXPECT_TRUE(is_poison(written(false)));
}

TEST_F(Streams, TakeTurnsInAnOrderThatTheSeedDecides) {
  const auto order = [&](std::uint64_t seed) {
    stand_in::set_seed(seed);
    std::string ran;
    for (const char letter : std::string("abcdefABCDEF")) {
      stand_in::enqueue(letter >= 'a' ? usual : side, [&ran, letter] { ran += letter; });
    }
    stand_in::synchronize();
    return ran;
  };
  EXPECT_EQ(order(0), "ABCDEFabcdef");
  EXPECT_EQ(order(1), order(1));
  EXPECT_EQ((std::set{order(0), order(1), order(2), order(3)}).size(), 4U);
}

class StreamsOfARun : public StandInWorkspace {
 protected:
  const Words vit{"model.arch=vit", "train.precision=fp32", "train.epochs=1", "augment.erase=1", "train.log_every=3"};
};

TEST_F(StreamsOfARun, GiveTheSameBitsInAnyOrder) {
  const Words two = vit + Words{"launch.devices=0,1", "launch.compression=bf16"};
  train("latest-first", two);
  set_machine({{"seed", 1}});
  train("random", two);
  EXPECT_TRUE(same_bits(read_tensors(run("random").checkpoint(3)), read_tensors(run("latest-first").checkpoint(3))));
}

TEST_F(StreamsOfARun, NeedEverySafeguardThatKeelAsksFor) {
  train("sound", vit);  // also caches the kernels' results
  const NamedTensors weights = read_tensors(run("sound").model());
  for (const std::string safeguard : {"nothing", "stream waits", "record_stream", "events of pinned blocks"}) {
    set_machine({{"drops", safeguard}});
    fs::remove_all(folder / "run");
    const Exit exit = keel(training("run") + vit);
    const bool is_sound = exit.status == 0 && same_bits(read_tensors(run("run").model()), weights);
    EXPECT_EQ(is_sound, safeguard == "nothing") << safeguard << ": " << exit;
  }
}

}  // namespace
}  // namespace keel::test
