// --profile, as a user meets it.
#include <gmock/gmock.h>

#include <csignal>
#include <fstream>

#include "support/ranks.h"

namespace keel::test {
namespace {

using testing::HasSubstr;

class Profile : public RankWorkspace {
 protected:
  /// The one row that the run has printed for its profile.
  [[nodiscard]] nlohmann::json profile_of(const std::string& output, const Words& more = {}) const {
    auto printed = json_lines(train(output, more + Words{"--profile", "--json"}).out);
    std::erase_if(printed, [](const nlohmann::json& row) { return row.at("event") != "profile"; });
    EXPECT_EQ(printed.size(), 1U);
    return printed.at(0);
  }

  [[nodiscard]] std::int64_t steps_in_trace(const std::string& file) const {
    const auto trace = nlohmann::json::parse(std::ifstream(folder / file));
    return std::ranges::count_if(trace.at("traceEvents"),
                                 [](const nlohmann::json& event) { return event.value("name", "") == "step"; });
  }
};

TEST_F(Profile, PrintsPhasesThatAddUpWritesATraceAndChangesNoBit) {
  const nlohmann::json profile = profile_of("profiled");
  EXPECT_EQ(profile.at("steps"), 3);
  EXPECT_EQ(steps_in_trace("profiled/trace.json"), 3);
  double ms = 0;
  for (const char* phase : {"data", "forward", "backward", "update", "other"}) {
    EXPECT_GT(profile.at("phases").at(phase).at("ms"), 0) << phase;
    ms += profile.at("phases").at(phase).at("ms").get<double>();
  }
  EXPECT_NEAR(ms, profile.at("step_ms").get<double>(), 1e-6);
  EXPECT_GT(profile.at("kinds").at("matmul").at("calls"), 0);
  train("plain");
  expect_same_run("profiled", "plain");
}

TEST_F(Profile, RecordsWhatAShortOrResumedRunHas) {
  EXPECT_THAT(train("run", {"--profile", "train.stop_after=1"}).err, HasSubstr("only one update"));
  EXPECT_EQ(profile_of("run", {"train.stop_after=3"}).at("steps"), 1);
  EXPECT_EQ(profile_of("run", {"train.stop_after=7"}).at("steps"), 2);
  EXPECT_EQ(profile_of("run").at("steps"), 1);  // the evaluation after update 10 ends it
  EXPECT_THAT(train("run", {"--profile"}).err, HasSubstr("there is no profile"));
}

TEST_F(Profile, LetsASignalStopTheRun) {
  Process process(training("run") + kLong + Words{"--profile"}, surroundings);
  await_step(process, "run", 3);
  process.signal(SIGTERM);
  const Exit exit = process.wait();
  EXPECT_EQ(exit.status, -SIGTERM);
  EXPECT_THAT(exit.out, HasSubstr("waiting for data"));
  EXPECT_THAT(exit.err, HasSubstr("saved and stopped"));
  EXPECT_GE(steps_in_trace("run/trace.json"), 1);
}

TEST_F(Profile, WritesATraceForEachRankAndShowsTheAllReduce) {
  const nlohmann::json phases = profile_of("run", {"launch.ranks=2", "train.stop_after=5"}).at("phases");
  EXPECT_GT(phases.at("all_reduce").at("ms"), 0);
  EXPECT_GT(phases.at("ranks").at("ms"), 0);
  for (const char* file : {"run/trace.json", "run/ranks/rank-1.trace.json"}) EXPECT_EQ(steps_in_trace(file), 3);
}

TEST_F(Profile, GoesOnWithoutATraceThatCannotBeWritten) {
  fs::create_directories(folder / "run/trace.json");
  const Exit exit = train("run", {"--profile", "train.stop_after=6"});
  EXPECT_THAT(exit.out, HasSubstr("matrix products"));
  EXPECT_THAT(exit.err, HasSubstr("trace.json, which is not a plain file"));
  EXPECT_EQ(rows("run", "train").size(), 6U);
}

TEST_F(Profile, BenchCountsTheSameCallsWithAndWithoutATrace) {
  const Words bench{"bench", "step", "small.yaml", "--json", "--repeats=1"};
  const nlohmann::json plain = json_lines(succeed(bench).out).at(0);
  EXPECT_FALSE(path_exists(folder / "trace.json"));
  EXPECT_THAT(plain.at("matmul_share").get<double>(), testing::AllOf(testing::Gt(0), testing::Lt(1)));
  EXPECT_GT(plain.at("peak_resident_bytes"), 4 * plain.at("parameters").get<std::int64_t>());
  const nlohmann::json traced = json_lines(succeed(bench + Words{"--profile"}).out).at(0);
  EXPECT_EQ(traced.at("profile").at("operator_calls"), plain.at("operator_calls"));
  EXPECT_EQ(steps_in_trace("trace.json"), 3);
}

TEST_F(Profile, BenchMeasuresTheBytesThatAreSavedForBackward) {
  const auto saved = [&](const Words& settings) {
    const Words bench{"bench",  "step",       "vit_tiny", "model.image_size=64", "train.batch_size=2",
                      "--json", "--repeats=1"};
    return json_lines(succeed(bench + settings).out).at(0).at("saved_bytes_per_image").get<double>();
  };
  // A layer that is computed again keeps only its input, which is 17 tokens of 192 floats.
  const double by_recomputed_layer =
      saved({"model.depth=3", "train.recompute=3"}) - saved({"model.depth=2", "train.recompute=2"});
  EXPECT_THAT(by_recomputed_layer / (17 * 192 * 4), testing::AllOf(testing::Ge(0.99), testing::Le(2.1)));
  EXPECT_GT(saved({"model.depth=3"}) - saved({"model.depth=2"}), 4 * by_recomputed_layer);
}

TEST_F(Profile, Vrwkv7TinyMakesAtMost1200CallsEvenIfItRepeatsItsCheapOperators) {
  // The count does not depend on the image or the batch.
  for (const std::string precision : {"fp32", "bf16"}) {
    const Exit exit = succeed({"bench", "step", "vrwkv7_tiny", "model.image_size=32", "train.batch_size=2",
                               "train.precision=" + precision, "train.keep_activations=0", "--json", "--repeats=1"});
    EXPECT_LE(json_lines(exit.out).at(0).at("operator_calls"), 1200) << precision;
  }
}

TEST_F(Profile, BenchRefusesATraceThatCannotBeWrittenAndKeepsNoPartOfOne) {
  const Words bench{"bench", "step", "small.yaml", "--repeats=1", "--profile"};
  EXPECT_TRUE(fails_with(keel(bench + Words{"--trace=absent/t.json"}), 2, {"absent/t.json", "--trace"}));
  surroundings.file_size_limit = 20'000;
  const Exit exit = keel(bench);
  EXPECT_EQ(exit.status, 1);
  EXPECT_THAT(exit.err, HasSubstr("cannot write the whole of trace.json"));
  for (const auto& entry : list_folder(folder.path())) {
    EXPECT_FALSE(entry.path().filename().string().starts_with("trace"));
  }
}

}  // namespace
}  // namespace keel::test
