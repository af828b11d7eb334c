#include "report/class_tables.h"

#include "core/text.h"
#include "support/messages.h"
#include "support/mutation.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

const std::vector<io::ConfusionCell> kCells{{0, 0, 2, 2}, {0, 1, 1, 1}, {0, 2, 3, 0}, {2, 2, 4, 4}};
const std::vector<std::string> kPets{"cat", "dog", "eel"};

TEST(CsvText, StaysOneFieldOfTextInASpreadsheet) {
  EXPECT_EQ(reports::csv_text("tench, \"Tinca\""), R"("tench, ""Tinca""")");
  EXPECT_EQ(reports::csv_text("é\n\x1b[2J\xff"), R"("é\x0a\x1b[2J\xff")");
  for (const std::string formula : {"=1+1", "+1", "-1", "@SUM(A1)", " =1"}) {
    EXPECT_EQ(reports::csv_text(formula), "\"'" + formula + "\"");
  }
}

TEST(CsvText, MarksWhatWouldBeReadAsANumberADateOrAMissingValue) {
  for (const std::string misread :
       {"007",          "1e5",  "1E-5", "1-2", "1/2",  "1.10",  "1,000", "12:30",   "5 PM",
        "50%",          "$5",   "€5",   "(5)", " 7",   "SEPT2", "1-Mar", "March 1", "2020-01-02T03:04",
        "123456789012", "true", "None", "NA",  "null", "inf",   "#N/A",  "'quoted"}) {
    EXPECT_EQ(reports::csv_text(misread), "\"'" + misread + "\"");
  }
  for (const std::string plain :
       {"t-shirt", "0", "7", "1984", "007.jpg", "n01440764", "may", "e5", "t1", "3d", "class 1", "猫1", "nancy", ""}) {
    EXPECT_EQ(reports::csv_text(plain), "\"" + plain + "\"");
  }
}

TEST(CsvText, GivesAnyTextBackAfterOneApostropheIsRemoved) {
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    const std::string text = printable(mutated("1-2", seed, "'\"=e0, \n"));
    std::string field = reports::csv_text(text), read;
    field = field.substr(1, field.size() - 2);
    for (std::size_t i = field.starts_with('\'') ? 1 : 0; i < field.size(); i += field[i] == '"' ? 2 : 1) {
      read += field[i];
    }
    EXPECT_EQ(read, text);
  }
}

TEST(ClassTables, GiveEachClassWithImagesItsAccuracyAndItsCommonestMistake) {
  EXPECT_EQ(reports::per_class_csv(io::results_by_class(kCells, kPets)),
            "index,class,images,correct,top1,top5,mistaken_for,mistakes\n"
            "0,\"cat\",6,2,33.3333,50.0000,\"eel\",3\n"
            "2,\"eel\",4,4,100.0000,100.0000,,0\n");
}

TEST(ClassTables, GiveFewClassesASquareAndManyAList) {
  EXPECT_EQ(reports::confusion_csv(kCells, kPets),
            "class,\"cat\",\"dog\",\"eel\"\n\"cat\",2,1,3\n\"dog\",0,0,0\n\"eel\",0,0,4\n");
  std::vector<std::string> names(21'841, "other");
  names.back() = "last";
  EXPECT_EQ(reports::confusion_csv({{5, 21'840, 7, 0}}, names),
            "index,class,predicted_index,predicted,images\n5,\"other\",21840,\"last\",7\n");
}

TEST(ClassResults, ReadBackAsWrittenAndAreRefusedOrSoundWhenDamaged) {
  const TempFolder folder;
  const std::vector<io::ClassResult> classes = io::results_by_class(kCells, kPets);
  io::write_class_results(folder.path(), {.step = 7, .classes = classes});
  const auto read = [&] { return io::read_class_results(folder.path()).value_or(io::ClassResults()); };
  EXPECT_EQ(read().classes, classes);
  const std::string whole = contents(folder / "per_class.json");
  int refused = 0;
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    folder.write("per_class.json", mutated(whole, seed, "{}[]\",:-0189e."));
    try {
      for (const io::ClassResult& result : read().classes) EXPECT_TRUE(result.top1() >= 0 && result.top1() <= 100);
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
  folder.write("per_class.json", std::string(whole).insert(whole.find(R"(,"top1_hits")"), ".5"));
  EXPECT_THAT(error_of(read), says("is damaged", "next evaluation"));
  folder.write("per_class.json", R"({"version":2,"step":1})");
  EXPECT_THAT(error_of(read), says("format version 2", "a later one"));
}

using EvalByClass = Workspace;

TEST_F(EvalByClass, CountsWhatPredictSaysOnAnyNumberOfRanks) {
  for (const std::string split : {"train", "val"}) {
    fs::rename(folder / "data" / split / "a", folder / "data" / split / "=a,\"\x1b");
  }
  fs::copy_file(folder / "data/val/b/0.png", folder / "data/val/c/b.png");  // so that there is a mistake
  train("run", {"launch.ranks=2", "train.epochs=1"});
  std::vector<std::vector<int>> counts(3, std::vector<int>(3));
  for (const nlohmann::json& row : json_lines(succeed({"predict", "run", "data/val", "--json"}).out)) {
    const char first = fs::path(row.at("image").get<std::string>()).parent_path().filename().string().at(0);
    ++counts.at(std::string("=bc").find(first)).at(row.at("top").at(0).at("index"));
  }
  const Words names{R"("'=a,""\x1b")", "\"b\"", "\"c\""};
  std::string square = "class," + names[0] + ",\"b\",\"c\"\n";
  for (std::size_t label = 0; label < 3; ++label) {
    square += names[label];
    for (const int count : counts[label]) square += "," + std::to_string(count);
    square += "\n";
  }
  const auto kept = io::read_class_results(folder / "run").value_or(io::ClassResults());
  EXPECT_EQ(kept.step, 10);
  EXPECT_EQ(kept.classes.at(2).images, 4);
  EXPECT_EQ(kept.classes.at(2).top1_hits, counts[2][2]);
  for (const std::string ranks : {"1", "3"}) {
    succeed({"eval", "run", "--per-class", ranks + ".csv", "--confusion", ranks + "c.csv", "launch.ranks=" + ranks});
    EXPECT_EQ(contents(folder / (ranks + "c.csv")), square);
    EXPECT_EQ(contents(folder / (ranks + ".csv")), reports::per_class_csv(kept.classes));
  }
  for (const Words& command : {Words{"predict", "run", "data/val"}, Words{"data", "check", "data.root=data"}}) {
    EXPECT_THAT(succeed(command).out, testing::AllOf(says("\\x1b"), testing::Not(says("\x1b"))));
  }
}

TEST_F(EvalByClass, LeavesTablesThatAreNotTakenForLabelFiles) {
  train("run", {"train.stop_after=1"});
  fs::rename(folder / "data/val", folder / "by-class");
  fs::copy(folder / "by-class/b", folder / "data/val");
  std::string labels;
  for (const fs::directory_entry& image : fs::directory_iterator(folder / "data/val")) {
    labels += image.path().filename().string() + ",b\n";
  }
  for (const std::string label_file : {"data/labels.csv", "data/val.csv"}) {
    folder.write(label_file, labels);
    const std::string score =
        succeed({"eval", "run", "--per-class", "data/val_classes.csv", "--confusion", "data/val/val_mix.csv"}).out;
    EXPECT_EQ(succeed({"eval", "run"}).out, score);
  }
}

TEST_F(EvalByClass, RefusesBadPathsBeforeReadingWeights) {
  const auto refuses = [&](const Words& flags, const Words& parts) {
    return fails_with(keel(Words{"eval", "absent"} + flags), 2, parts);
  };
  EXPECT_TRUE(refuses({"--per-class", "small.yaml"}, {"--per-class", "does not end in .csv"}));
  EXPECT_TRUE(refuses({"--confusion", "nowhere/c.csv"}, {"nowhere/c.csv"}));
  EXPECT_TRUE(refuses({"--per-class", "c.csv", "--confusion", "./c.csv"}, {"are both"}));
  EXPECT_TRUE(refuses({"--per-class", ""}, {"does not end in .csv"}));
  for (const std::string labels : {"image,class\n1.jpg,cat\n", "class,\"file\"\n\"cat\",1.jpg\n", "class,\"file\""}) {
    folder.write("labels.csv", labels);
    EXPECT_TRUE(refuses({"--confusion", "labels.csv"}, {"labels.csv", "would be lost"}));
  }
  const std::vector<std::string> many(reports::kMostClassesInSquare + 1);
  for (const std::string& own :
       {reports::per_class_csv({}), reports::confusion_csv(kCells, kPets), reports::confusion_csv({}, many)}) {
    folder.write("own.csv", own);
    EXPECT_TRUE(refuses({"--confusion", "own.csv"}, {"absent"}));
  }
}

TEST_F(EvalByClass, NeedsAHead) {
  train("teacher", {"train.steps=1"});
  succeed({"distill", "small.yaml", "output=student", "distill.teacher=teacher", "train.steps=1"});
  const Words eval{"eval", "student", "--per-class", "c.csv"};
  EXPECT_TRUE(fails_with(keel(eval), 2, {"no classifier head"}));
  EXPECT_TRUE(fails_with(keel(eval + Words{"--knn"}), 2, {"--per-class", "no classifier head"}));
  EXPECT_FALSE(path_exists(folder / "c.csv"));
}

}  // namespace
}  // namespace keel::test
