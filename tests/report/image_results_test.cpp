#include "core/result_tables.h"
#include "core/text.h"
#include "io/mistakes.h"
#include "report/image_tables.h"
#include "report/page.h"
#include "run/mistake_writer.h"
#include "support/messages.h"
#include "support/mutation.h"
#include "support/ranks.h"

namespace keel::test {
namespace {

io::Prediction one_label(std::int64_t image, std::int64_t label, std::int64_t predicted, double probability) {
  return {image, {{label, label == predicted ? probability : 1 - probability}}, {{predicted, probability}}};
}

/// Each mistake's image, and whether its label is doubted.
std::vector<std::pair<std::int64_t, bool>> ranking_of(const std::vector<io::Prediction>& predictions,
                                                      bool multi_label) {
  std::vector<std::pair<std::int64_t, bool>> ranking;
  for (const run::RankedMistake& one : run::rank_mistakes(predictions, multi_label)) {
    ranking.emplace_back(one.prediction->image, one.doubts_label);
  }
  return ranking;
}

TEST(RankedMistakes, DoubtALabelOnlyWhereTheModelIsSureAndSeldomWrongWhenItIs) {
  std::vector predictions{one_label(0, 0, 1, 0.6), one_label(1, 0, 1, 0.95), one_label(2, 1, 0, 0.7)};
  for (std::int64_t image = 3; image < 11; ++image) predictions.push_back(one_label(image, 1, 1, 0.9));
  using testing::Pair;
  EXPECT_THAT(ranking_of(predictions, false), testing::ElementsAre(Pair(1, false), Pair(2, false), Pair(0, false)));
  predictions.push_back(one_label(11, 0, 0, 0.9));  // nine right for one wrong
  EXPECT_THAT(ranking_of(predictions, false), testing::ElementsAre(Pair(1, true), Pair(2, false), Pair(0, false)));
}

TEST(RankedMistakes, WithSeveralLabelsCountAMissedOneAsMuchAsAnExtraOne) {
  const std::vector<io::Prediction> predictions{
      {0, {{0, 0.8}}, {{0, 0.8}, {1, 0.7}}}, {1, {{0, 0.1}, {2, 0.6}}, {{2, 0.6}}}, {2, {}, {}}, {3, {}, {{1, 0.95}}}};
  using testing::Pair;
  EXPECT_THAT(ranking_of(predictions, true), testing::ElementsAre(Pair(3, false), Pair(1, false), Pair(0, false)));
}

TEST(ImageTables, ListSeveralLabelsInOneFieldThatCanBeSplit) {
  reports::ImageTable scored({"cat", "dog", "007"}, /*multi_label=*/true);
  scored.add("a.jpg", {0, {{0, 0.9}, {2, 0.1}}, {{0, 0.9}, {1, 0.6}}});
  scored.add("b.jpg", io::Prediction());
  EXPECT_EQ(scored.csv(), R"(image,true_classes,predicted_classes,missed,extra,correct
"a.jpg","cat;007","cat;dog","'007","dog",0
"b.jpg","","","","",1
)");
  reports::ImageTable predicted({"a;b", "c"}, /*multi_label=*/true);
  predicted.add("a.jpg", {{1, 0.75}, {0, 0.5}}, {{0, 0.5}, {1, 0.75}});
  EXPECT_EQ(predicted.csv(), R"(image,predicted_classes,class_1,probability_1,class_2,probability_2
"a.jpg","a;b;;c","c",0.750000,"a;b",0.500000
)");
}

TEST(StoredMistakes, HaveTheBase64OfRfc4648) {
  EXPECT_EQ(io::to_base64("f") + io::to_base64("fo") + io::to_base64("foobar"), "Zg==Zm8=Zm9vYmFy");
  EXPECT_EQ(io::to_base64("\xff\xd8\xff"), "/9j/");
}

TEST(StoredMistakes, ReadBackAsWrittenAndBringNoMarkupIntoAPage) {
  const TempFolder folder;
  const std::string odd = "\"'><script>&";
  const io::Mistakes mistakes{.step = 3, .images = 9, .wrong = 1, .worst = {{odd, {{odd, 0.25}}, {}, true, odd}}};
  io::write_mistakes(folder.path(), mistakes);
  EXPECT_EQ(io::read_mistakes(folder.path()), mistakes);
  const auto page = [&] { return reports::page_html({{.mistakes = io::read_mistakes(folder.path())}}); };
  EXPECT_EQ(occurrences(page(), "&#34;&#39;&#62;&#60;script&#62;&#38;"), 4);
  EXPECT_THAT(page(), says("1 mistake among 9 validation images", "Likely a wrong label", "25%", "Predicted: none"));
  const std::string whole = contents(folder / io::kMistakesName);
  int refused = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    folder.write(std::string(io::kMistakesName), mutated(whole, seed, "{}[]\",:-019e.<"));
    try {
      EXPECT_EQ(occurrences(page(), "<script"), 0) << seed;
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 50);
}

class ImageResults : public Workspace {
 protected:
  /// The rows after the header. No field may hold a comma.
  [[nodiscard]] std::vector<Words> table_in(const std::string& file) const {
    std::vector<Words> table;
    for (const std::string& line : split(trim(contents(folder / file)), '\n')) table.push_back(split(line, ','));
    table.erase(table.begin());
    return table;
  }

  static std::string in_quotes(const nlohmann::json& text) { return "\"" + text.get<std::string>() + "\""; }
};

TEST_F(ImageResults, InBothTablesAreThoseThatPredictPrintsOnAnyNumberOfRanks) {
  fs::copy_file(folder / "data/val/b/0.png", folder / "data/val/c/b.png");  // so that there is a mistake
  train("run", {"train.epochs=1"});
  const std::string images = fs::canonical(folder / "data/val").string();
  const auto printed = json_lines(succeed({"predict", "run", images, "--top", "3", "--json"}).out);
  EXPECT_EQ(succeed({"predict", "run", images, "--top", "2", "--out", "p.csv"}).out, "");
  EXPECT_THAT(contents(folder / "p.csv"),
              testing::StartsWith("image,predicted_class,probability,class_2,probability_2\n"));
  succeed({"eval", "run", "--out", "e.csv", "launch.ranks=3"});
  const std::vector<Words> predicted = table_in("p.csv"), scored = table_in("e.csv");
  ASSERT_EQ(predicted.size(), 10U);
  ASSERT_EQ(scored.size(), 10U);
  for (std::size_t i = 0; i < printed.size(); ++i) {
    const nlohmann::json& top = printed[i].at("top");
    const std::string label = fs::path(printed[i].at("image").get<std::string>()).parent_path().filename();
    const std::string image = in_quotes(printed[i].at("image")), first = in_quotes(top.at(0).at("label"));
    using testing::_;
    EXPECT_THAT(predicted[i], testing::ElementsAre(image, first, _, in_quotes(top.at(1).at("label")), _));
    EXPECT_THAT(scored[i],
                testing::ElementsAre(image, in_quotes(label), first, _, _, first == in_quotes(label) ? "1" : "0"));
    constexpr double kRounding = 1e-5;  // six decimals, of passes over other batches
    EXPECT_NEAR(std::stod(predicted[i].at(4)), top.at(1).at("probability"), kRounding);
    EXPECT_NEAR(std::stod(scored[i].at(3)), top.at(0).at("probability"), kRounding);
    for (const nlohmann::json& guess : top) {
      if (guess.at("label") != label) continue;
      EXPECT_NEAR(std::stod(scored[i].at(4)), guess.at("probability"), kRounding);
    }
  }
}

TEST_F(ImageResults, ReplaceOnlyATableOfKeelsThatIsNoInput) {
  for (const std::string part : {"train", "val"}) {
    fs::rename(folder / "data" / part / "a", folder / "data" / part / "猫");
  }
  train("run", {"train.steps=1"});
  const Words predict{"predict", "run", "data/val", "--out", "t.csv"}, eval{"eval", "run", "--out", "t.csv"};
  for (const Words& command : {predict, eval, predict}) {
    succeed(command);
    EXPECT_THAT(contents(folder / "t.csv"), testing::StartsWith(std::string(kUtf8Mark) + "image,"));
  }
  const std::string table = contents(folder / "t.csv");
  fs::create_symlink("t.csv", folder / "link.csv");
  EXPECT_TRUE(fails_with(keel(eval + Words{"data.labels=link.csv"}), 2, {"t.csv", "also an input"}));
  EXPECT_TRUE(fails_with(keel(predict + Words{"--logits"}), 2, {"--logits", "--json"}));
  surroundings.file_size_limit = 2000;
  EXPECT_EQ(keel(predict + Words{"data/train"}).status, 1);
  surroundings.file_size_limit.reset();
  EXPECT_EQ(contents(folder / "t.csv"), table);
  EXPECT_FALSE(path_exists(folder / "t.csv.partial"));

  std::string saved_again = table;
  std::erase(saved_again, '"');
  folder.write("t.csv", saved_again);
  for (const Words& command : {predict, eval}) EXPECT_TRUE(fails_with(keel(command), 2, {"t.csv", "would be lost"}));
  EXPECT_EQ(contents(folder / "t.csv"), saved_again);
}

TEST_F(ImageResults, AreInTheReportAsPicturesAfterTheDataHasGone) {
  fs::copy_file(folder / "data/val/b/0.png", folder / "data/val/c/b.png");
  train("run", {"train.epochs=1", "launch.ranks=2"});
  succeed({"eval", "run", "--out", "e.csv"});
  std::vector<Words> wrong = table_in("e.csv");
  std::erase_if(wrong, [](const Words& row) { return row.back() == "1"; });
  const io::Mistakes kept = io::read_mistakes(folder / "run").value_or(io::Mistakes());
  ASSERT_EQ(kept.worst.size(), wrong.size());
  const Words surest = std::ranges::max(wrong, {}, [](const Words& row) { return std::stod(row.at(3)); });
  EXPECT_THAT(kept.worst.at(0).image, testing::StartsWith("val/"));
  EXPECT_NEAR(kept.worst[0].predicted.at(0).probability, std::stod(surest.at(3)), 1e-5);

  fs::remove_all(folder / "data");
  EXPECT_THAT(succeed({"report", "run", "--out", "r.html"}).err, says(count_of(std::ssize(wrong), "picture")));
  const std::string page = contents(folder / "r.html");
  EXPECT_EQ(occurrences(page, "src=\"data:image/jpeg;base64,/9j/"), std::ssize(wrong));
  EXPECT_EQ(occurrences(page, "Top-5"), 0);
  succeed({"report", "run", "--out", "r.html", "--no-pictures"});
  EXPECT_EQ(occurrences(contents(folder / "r.html"), "base64") + occurrences(contents(folder / "r.html"), ".png"), 0);
}

using SmallRun = Workspace;

TEST_F(SmallRun, PrintsItsLossHasACurveAndResumesByItsFolder) {
  const Words start{"train",         "quickstart",     "data.root=data",   "model.arch=vit",
                    "model.depth=1", "train.epochs=2", "launch.threads=1", "output=run"};
  const Exit first = succeed(start + Words{"train.stop_after=5"});
  const std::vector<nlohmann::json> updates = rows("run", "train");
  ASSERT_EQ(updates.size(), 5U);
  double loss = 0;
  for (const nlohmann::json& row : updates) loss += row.at("loss").get<double>() / 5;
  EXPECT_THAT(first.err, says(fmt::format("epoch 1, step 5: training loss {:.4f}; top-1", loss)));

  const Exit resumed = succeed({"train", "run/"}), finished = succeed({"train", "run"});
  EXPECT_THAT(resumed.err, says("resuming after step 5"));
  EXPECT_EQ(rows("run", "train").size(), 10U);
  EXPECT_EQ(rows("run", "eval").back().at("top5"), 100);
  for (const Exit& exit : {first, resumed, finished, succeed({"eval", "run"})}) {
    EXPECT_THAT(exit.out, says("top-1"));
    EXPECT_EQ(occurrences(exit.out + exit.err, "top-5") + occurrences(exit.err, "WKV"), 0) << exit;
  }
  EXPECT_THAT(keel({"train", "run", "train.epochs=3"}).err, says("Start a new run with output=FOLDER, or add --allow"));
}

TEST_F(SmallRun, ShowsTop5ForSixClassesAndItsLossWithoutValidation) {
  EXPECT_THAT(train("six", {"model.classes=6", "train.steps=1"}).out, says("top-5"));
  EXPECT_THAT(train("noise", {"data.root=synthetic", "model.classes=2", "train.steps=1"}).err,
              says("step 1: training loss"));
}

TEST_F(SmallRun, InAFolderNamedLikeItsPresetIsStillOfThatPreset) {
  train("quickstart", {"train.steps=1"});
  EXPECT_EQ(json_lines(succeed({"config", "quickstart", "--json"}).out).at(0).at("model").at("width"), 64);
}

}  // namespace
}  // namespace keel::test
