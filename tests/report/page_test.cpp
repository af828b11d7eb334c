#include "report/page.h"

#include <cmath>

#include "report/chart.h"
#include "support/messages.h"
#include "support/mutation.h"
#include "support/ranks.h"

namespace keel::test {
namespace {

using testing::ElementsAre;
using testing::Not;

auto lacks(const std::string& part) { return Not(testing::HasSubstr(part)); }

/// From `opening` to the next `closing`.
std::string part_of(const std::string& page, const std::string& opening, const std::string& closing) {
  const std::size_t start = page.find(opening);
  return start == std::string::npos ? "" : page.substr(start, page.find(closing, start) - start);
}

TEST(Axis, MarksRoundNumbers) {
  EXPECT_THAT(reports::Axis::linear(3, 97).ticks, ElementsAre(0, 20, 40, 60, 80, 100));
  EXPECT_THAT(reports::Axis::linear(100, 100).ticks, ElementsAre(80, 100));
  EXPECT_THAT(reports::Axis::linear(0, 2, 1).ticks, ElementsAre(0, 1, 2));
  EXPECT_THAT(reports::Axis::logarithmic(2, 900).ticks, ElementsAre(1, 10, 100, 1000));
  EXPECT_EQ(reports::tick_text(400'000), "400k");
  EXPECT_EQ(reports::tick_text(2.5e-4), "2.5e-4");
}

TEST(Axis, HasAFewTicksForAnyRange) {
  const std::vector values{-1.7e308, -1.0, 0.0, 5e-324, 1e-9, 1.0, 1 + 1e-15, 1e30, 1.7e308};
  for (auto least = values.begin(); least != values.end(); ++least) {
    for (auto most = least; most != values.end(); ++most) {
      const auto axis = reports::Axis::linear(*least, *most);
      EXPECT_TRUE(axis.ticks.size() >= 2 && axis.ticks.size() <= 8) << *least << " to " << *most;
      EXPECT_TRUE(axis.place_of(*least) >= 0 && axis.place_of(*most) <= 1) << *least << " to " << *most;
    }
  }
}

TEST(Page, DrawsAValueWhereItsAxesSay) {
  const reports::Run run{.name = "a", .figures = {{"eval/top1", {{50, 0}, {100, 100}}}}, .step = 100};
  const std::string page = reports::page_html({run});
  EXPECT_THAT(page, says(R"(class="line" d="M226.0 212.0L402.0 12.0")", R"(y="16.0" text-anchor="end">100<)",
                         R"(<text x="402.0" y="230.0" text-anchor="middle">100<)"));
  EXPECT_EQ(occurrences(page, "<figure>"), 1);
}

TEST(Page, DrawsAccuracyAgainstImagesAndAgainstTheTimeOfTrainingAlone) {
  const TempFolder folder;
  folder.write("config.yaml", "train: {batch_size: 10}\n");
  // 100 s for the first 10 updates and 200 s for the next, with a day between the two commands.
  folder.write("metrics.jsonl", R"({"event":"train","step":10,"images_per_s":1,"time":0}
{"event":"eval","step":15,"top1":0}
{"event":"train","step":20,"images_per_s":0.5,"time":86400}
{"event":"eval","step":20,"top1":100}
)");
  const std::vector<reports::Run> runs = reports::read_runs({folder.path().string()});
  EXPECT_EQ(reports::summary_json(runs.at(0)).at("training_s"), 300);
  const std::string page = reports::page_html(runs);
  EXPECT_THAT(part_of(page, "Top-1 by images seen", "</figure>"),
              says("M314.0 212.0L402.0 12.0", R"(x="402.0" y="230.0" text-anchor="middle">200<)"));
  EXPECT_THAT(part_of(page, "Top-1 by time", "</figure>"),
              says("M284.7 212.0L402.0 12.0", R"(x="402.0" y="230.0" text-anchor="middle">5<)", "minutes of training"));
}

TEST(Page, StaysSmallForALongRunAndKeepsItsOneSpike) {
  reports::Run run{.name = "long", .step = 400'000};
  reports::Series& losses = run.figures["train/loss"];
  for (std::int64_t step = 1; step <= run.step; ++step) losses.push_back({step, step == 123'456 ? 50.0 : 2.0});
  const std::string page = reports::page_html({run});
  EXPECT_LT(page.size(), 40'000U);
  EXPECT_THAT(part_of(page, R"(class="band")", "/>"), says(" 12.0V"));
}

TEST(Page, SaysFromWhichStepARunHasDiverged) {
  const reports::Run run{.figures = {{"train/loss", {{1, NAN}, {2, 3}, {3, NAN}, {4, NAN}}}, {"eval/loss", {{4, NAN}}}},
                         .step = 4};
  EXPECT_THAT(reports::page_html({run}),
              testing::AllOf(says("not finite", "from step 3", R"(class="gaps")"), lacks("nan"), lacks("inf")));
}

TEST(RunSummary, TakesDivergenceFromAnEvaluationUnlessTrainingRecovered) {
  reports::Run run{.figures = {{"train/loss", {{5, 2}, {10, 1}}},
                               {"eval/loss", {{6, 1}, {12, NAN}}},
                               {"eval/top1", {{6, 10}, {12, 50}}}}};
  EXPECT_EQ(reports::summary_json(run).at("diverged_at"), 12);
  EXPECT_EQ(reports::summary_json(run).at("best_step"), 6);
  run.figures["train/loss"].push_back({15, 1});
  EXPECT_FALSE(reports::summary_json(run).contains("diverged_at"));
}

TEST(RunSummary, TheMedianOfAnEvenCountLiesBetweenTwoSpeeds) {
  const reports::Run run{.figures = {{"train/images_per_s", {{1, 9}, {2, 1}, {3, 4}, {4, 2}}}}};
  EXPECT_EQ(reports::summary_json(run).at("images_per_s"), 3);
}

TEST(Page, ListsTheWorstClassesFirst) {
  reports::Run run;
  io::ClassResults results;
  for (std::int64_t i = 0; i < 12; ++i) {
    results.classes.push_back({.name = "c" + std::to_string(i), .images = 20, .top1_hits = 20 - i});
  }
  run.classes = results;
  const std::string table = part_of(reports::page_html({run}), "10 of 12 classes", "</table>");
  EXPECT_THAT(table, testing::AllOf(says("<tbody>\n<tr><td>c11</td><td class=\"n\">45.0%", ">c2<"), lacks(">c1<")));
}

TEST(Page, IsMadeOfAnyDamagedRun) {
  const TempFolder folder;
  const io::RunFiles original(source_file("tests/fixtures/format1/run"));
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    folder.write("metrics.jsonl", mutated(contents(original.metrics()), seed, "{}[]\",:-0189e.\n"));
    folder.write("config.yaml", mutated(contents(original.config()), seed, "<:\n "));
    std::string page;
    log_of([&] { page = reports::page_html(reports::read_runs({folder.path().string()})); });
    EXPECT_THAT(part_of(page, "<h2>Curves", "</section>"), testing::AllOf(lacks("nan"), lacks("inf"))) << seed;
    EXPECT_EQ(occurrences(page, "<"), occurrences(page, ">")) << seed;
  }
}

using Report = Workspace;

TEST_F(Report, ShowsARunThatDivergedBetweenTwoRows) {
  EXPECT_TRUE(
      fails_with(keel(training("run") + Words{"optimizer.lr=1e30", "train.log_every=1000"}), 1, {"not finite"}));
  const auto lines = json_lines(succeed({"report", "run", "--out", "r.html", "--json"}).out);
  EXPECT_EQ(lines.at(0).at("diverged_at"), 10);
}

TEST_F(Report, ComparesRunsOfOneNameAndKeepsTheirTextAsText) {
  for (const std::string split : {"train", "val"}) {
    fs::rename(folder / "data" / split / "a", folder / "data" / split / "<script>");
  }
  fs::rename(folder / "data", folder / "<i>");
  train("\"><b>/run", {"data.root=<i>"});
  train("vit/run", {"data.root=<i>", "model.arch=vit"});
  const auto lines =
      json_lines(succeed({"report", "\"><b>/run", "vit/run/", "vit/run", "--out", "r.html", "--json"}).out);
  ASSERT_EQ(lines.size(), 2U);
  EXPECT_EQ(lines[1].at("run"), "vit/run");
  EXPECT_EQ(lines[1].at("top1"), rows("vit/run", "eval").back().at("top1"));
  EXPECT_GT(lines[1].at("peak_bytes"), 1 << 20);

  const std::string page = contents(folder / "r.html");
  EXPECT_THAT(page, says("&#60;script&#62;", "&#34;&#62;&#60;b&#62;/run", "Peak memory, GiB", "Top-1 of the EMA"));
  for (const char* markup : {"<script", "<b>", "<i>", "href=", "url("}) EXPECT_THAT(page, lacks(markup));
  EXPECT_EQ(occurrences(page, "src="), occurrences(page, "src=\"data:image/jpeg;base64,"));
  const std::string differing = part_of(page, R"(class="differing")", "</table>");
  EXPECT_THAT(differing, says("<th>model.arch</th><td>vrwkv7</td><td>vit</td>"));
  EXPECT_EQ(occurrences(differing, "<tr>"), 2);
}

TEST_F(Report, TakesARunThatIsGoingOnOneThatWasKilledAndOneOfAnEarlierRelease) {
  const Process running(training("running") + Words{"train.epochs=2000"}, surroundings);
  running.await(run("running").metrics(), "\"step\":2,");
  folder.write("killed/config.yaml", "model: {arch: later}\nnovelty: 1\n");
  folder.write("killed/metrics.jsonl",
               "{\"event\":\"train\",\"step\":1,\"loss\":2}\n{\"event\":\"train\",\"step\":2,\"l");
  folder.write("killed/per_class.json", "{");
  const Exit exit = succeed(
      {"report", "running", "killed", source_file("tests/fixtures/format1/run").string(), "--out", "r.html", "--json"});
  const auto lines = json_lines(exit.out);
  EXPECT_GE(lines.at(0).at("step"), 2);
  EXPECT_EQ(lines.at(1).at("step"), 1);
  EXPECT_EQ(lines.at(2).at("best_step"), 4);
  EXPECT_GT(lines.at(2).at("flops"), lines.at(2).at("parameters"));
  EXPECT_THAT(exit.err, says("per_class.json is damaged"));
  EXPECT_THAT(contents(folder / "r.html"),
              says("No evaluation yet", "Not recorded", "<th>novelty</th>", "<td>later</td>",
                   "<th>augment.mixup</th><td>0.8</td><td>0.0</td><td>0.0</td>"));
}

TEST_F(Report, RefusesWhatIsNoRunAndKeepsTheOldPage) {
  folder.write("r.html", "old");
  EXPECT_TRUE(fails_with(keel({"report", "data", "--out", "r.html"}), 2, {"data holds no run"}));
  EXPECT_TRUE(fails_with(keel({"report", "absent", "--out", "r.html"}), 2, {"absent does not exist"}));
  EXPECT_TRUE(fails_with(keel({"report", "runs/lr=0.1", "--out", "r.html"}), 2, {"runs/lr=0.1 does not exist"}));
  EXPECT_TRUE(fails_with(keel({"report", "data", "--out", "small.yaml"}), 2, {"does not end in .html"}));
  EXPECT_EQ(contents(folder / "r.html"), "old");
}

}  // namespace
}  // namespace keel::test
