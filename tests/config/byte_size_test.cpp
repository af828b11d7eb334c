#include <fmt/format.h>

#include <array>

#include "config/config.h"
#include "config/stored.h"
#include "core/random.h"
#include "core/text.h"
#include "support/messages.h"

namespace keel::test {
namespace {

Settings with_limit(const std::string& typed) { return config::Config({}, {"train.memory_limit=" + typed}).settings(); }

TEST(MemoryLimit, IsReadAsPeopleTypeIt) {
  const std::vector<std::pair<std::string, std::int64_t>> sizes{{"4GiB", 4LL << 30},       {"4 GB", 4'000'000'000},
                                                                {"512MiB", 512 << 20},     {"1.5g", 3 << 29},
                                                                {"8Gi", 8LL << 30},        {"800M", 800 << 20},
                                                                {"1_000 kb", 1'000'000},   {"2e9", 2'000'000'000},
                                                                {"4294967296", 1LL << 32}, {"77 B", 77}};
  for (const auto& [typed, bytes] : sizes) EXPECT_EQ(with_limit(typed).train.memory_limit, ByteSize{bytes}) << typed;
  EXPECT_EQ(with_limit("null").train.memory_limit, std::nullopt);
}

TEST(MemoryLimit, IsRefusedWithAnExampleIfItIsNoSize) {
  for (const char* typed :
       {"GiB", "0", "-4GiB", "0.1B", "4 GiBs", "4ib", "4gg", "4,5GB", "4 G B", "80%", "inf", "1e30GB"}) {
    EXPECT_THAT(error_of([&] { with_limit(typed); }), says("train.memory_limit", "such as 4GiB")) << typed;
  }
}

TEST(MemoryLimit, InAnyUnitAndCaseIsItsBytesAndIsStoredExactly) {
  Random random(Purpose::kSynthetic, 5);
  for (int round = 0; round < 300; ++round) {
    const std::int64_t power = random.below(4), quarters = 1 + random.below(4000);
    const std::string ending = std::array{"B", "iB", "i", ""}.at(random.below(4));
    std::int64_t bytes = ending == "B" ? 250 * quarters : 256 * quarters;
    for (std::int64_t i = 0; i < power; ++i) bytes *= ending == "B" ? 1000 : 1024;
    std::string typed = fmt::format("{}{}{}{}", static_cast<double>(quarters) / 4, random.chance(0.5) ? " " : "",
                                    "KMGT"[power], ending);
    if (random.chance(0.5)) typed = lowercase(typed);
    const Settings settings = with_limit(typed);
    EXPECT_EQ(settings.train.memory_limit, ByteSize{bytes}) << typed;
    EXPECT_EQ(config::from_stored(config::to_stored(settings), "test").train.memory_limit, ByteSize{bytes}) << typed;
  }
}

}  // namespace
}  // namespace keel::test
