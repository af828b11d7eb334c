#include "data/sources/labels/label_lists.h"

#include <spdlog/fmt/ranges.h>

#include <set>

#include "core/random.h"
#include "core/text.h"
#include "data/sources/labels/label_file.h"
#include "support/messages.h"
#include "support/mutation.h"

namespace keel::test {
namespace {

using CellTexts = std::vector<std::string>;

struct ListReading {
  std::optional<std::string> separator, column;
  std::vector<std::string> declared;
  std::string path = "labels.csv";
  std::string empty_cells = "missing";
};

/// Each row's labels joined by +, with - for none and ? for a missing value.
CellTexts labels_of_table(const std::string& text, const ListReading& how = {}) {
  data::LabelFile file = data::LabelFile::read(how.path, text, how.column);
  data::clean_labels(file, how.declared, {how.separator, how.empty_cells});
  if (file.problem) throw InputError(*file.problem);
  CellTexts rows;
  for (const data::LabelRow& row : file.rows) {
    const std::string joined = fmt::format("{}", fmt::join(data::labels_in(row.label), "+"));
    rows.push_back(joined.empty() ? std::string(row.label.empty() ? "?" : "-") : joined);
  }
  return rows;
}

std::string table_of_cells(const CellTexts& cells) {
  std::string text = "file,labels\n";
  for (std::size_t row = 0; row < cells.size(); ++row) {
    text += fmt::format("{}.jpg,\"", row);
    for (const char c : cells[row]) text.append(c == '"' ? 2 : 1, c);
    text += "\"\n";
  }
  return text;
}

CellTexts labels_of_cells(const CellTexts& cells, const ListReading& how = {}) {
  return labels_of_table(table_of_cells(cells), how);
}

/// Each of `first` with each of `second`.
CellTexts cross_cells(const CellTexts& first, const std::string& separator, const CellTexts& second) {
  CellTexts cells;
  for (const std::string& one : first) {
    for (const std::string& other : second) cells.push_back(fmt::format("{}{}{}", one, separator, other));
  }
  return cells;
}

TEST(LabelLists, AreReadInEveryCommonSpelling) {
  for (const char* both : {"dog|sea lion", "sea lion | dog|", "dog;sea lion", "sea lion, dog", "dog|sea lion|dog"}) {
    EXPECT_EQ(labels_of_cells({"dog", both, "sea lion", "", "NA"}),
              (CellTexts{"dog", "dog+sea lion", "sea lion", "?", "?"}))
        << both;
    EXPECT_EQ(labels_of_cells({"dog", both, "sea lion", ""}, {.empty_cells = "no_class"}).back(), "-") << both;
  }
  for (const char* both : {"['dog', 'sea lion']", R"(["sea lion","dog"])", "['dog' 'sea lion']", "[dog, sea lion]",
                           "('dog', 'sea lion')", "{dog,sea lion}", R"(["d\u006fg", "sea lion"])"}) {
    EXPECT_EQ(labels_of_cells({"['dog']", both, "[]", ""}), (CellTexts{"dog", "dog+sea lion", "-", "?"})) << both;
  }
  for (const char* both : {"3 17", "17;3", "[3, 17]", "[ 3 17]", "[3.0, 17.0, 3.0]", "3,17"}) {
    EXPECT_EQ(labels_of_cells({"3", both, "17"}), (CellTexts{"3", "17+3", "17"})) << both;
  }
  EXPECT_EQ(labels_of_table("a.jpg 0 16\nb.jpg 7\n"), (CellTexts{"0+16", "7"}));
  EXPECT_EQ(labels_of_cells({"['tench, Tinca']", R"(["a|b's"])"}), (CellTexts{"tench, Tinca", "a|b's"}));
  EXPECT_EQ(labels_of_cells({"[0, 1, 1]", "[1, 0, 0]", "[0, 0, 0]"}), (CellTexts{"1+2", "0", "-"}));
  EXPECT_EQ(labels_of_table("a.jpg 0 1 0\nb.jpg 1 0 0\n"), (CellTexts{"1", "0"}));
}

TEST(LabelLists, AreFoundAmongTagsThatNeverStandAlone) {
  EXPECT_THAT(labels_of_cells({"clear wood", "clear wood road", "clear wood water", "clear road water wood",
                               "haze wood", "haze wood water"}),
              testing::Contains("clear+road+water+wood"));
  for (const std::string separator : {" ", ";", ", "}) {
    CellTexts pairs = cross_cells({"bird"}, separator, {"cat", "deer", "frog"});
    for (const std::string& pair : cross_cells({"cat"}, separator, {"deer", "frog"})) pairs.push_back(pair);
    pairs.push_back("deer" + separator + "frog");
    EXPECT_EQ(labels_of_cells(pairs),
              (CellTexts{"bird+cat", "bird+deer", "bird+frog", "cat+deer", "cat+frog", "deer+frog"}));
  }
}

TEST(LabelLists, NeverCutANameInParts) {
  for (const CellTexts& names : {
           CellTexts{"golden retriever", "Labrador retriever", "bull terrier", "Staffordshire bull terrier", "pug"},
           CellTexts{"tench, Tinca tinca", "goldfish, Carassius auratus", "maillot", "maillot, tank suit"},
           CellTexts{"dog", "hot dog", "chow chow", "[unknown]", "(1, 2)"},
           CellTexts{"[cat]", "[dog]"},
           CellTexts{"Paris, France", "Lyon, France", "Rome, Italy"},
           CellTexts{"apple", "rotten apple", "pear", "rotten pear", "plum", "rotten plum"},
           cross_cells({"ace", "two", "king", "queen"}, " of ", {"spades", "hearts", "clubs"}),
           cross_cells({"red", "blue", "black"}, " ", {"dress", "shirt", "shoes"}),
           cross_cells({"red", "blue", "black"}, ";", {"dress", "shirt", "shoes"}),
       }) {
    EXPECT_EQ(labels_of_cells(names), names);
  }
  EXPECT_EQ(labels_of_cells({"a|b", "a", "c|a"}, {.declared = {"a|b", "a", "c"}}), (CellTexts{"a|b", "a", "a+c"}));
  EXPECT_EQ(labels_of_cells({"tench, Tinca|golden retriever"}), (CellTexts{"golden retriever+tench, Tinca"}));
}

TEST(LabelLists, ThatCouldBeNamesTooAreSettledByTheKey) {
  const CellTexts juice{"orange", "juice", "orange juice"};
  EXPECT_THAT(error_of([&] { labels_of_cells(juice); }),
              says("line 4", "'orange juice'", "data.label_separator=space", "data.label_separator=never"));
  EXPECT_EQ(labels_of_cells(juice, {.separator = "never"}), juice);
  EXPECT_EQ(labels_of_cells(juice, {.separator = "space"}).back(), "juice+orange");
  EXPECT_EQ(labels_of_cells({"a & b", "c"}, {.separator = "&"}), (CellTexts{"a+b", "c"}));
  for (const CellTexts& cells : {CellTexts{"a;b", "a;c", "b;c"}, CellTexts{"1,5", "2,25"},
                                 CellTexts{"a", "b", "c", "a b", "a c", "b c", "golden retriever"}}) {
    EXPECT_THAT(error_of([&] { labels_of_cells(cells); }), says("may be several labels")) << cells.back();
  }
  EXPECT_THAT(error_of([] { labels_of_table("a.jpg 1 2 3\nb.jpg 2 5 4\n"); }), says("data.label_column=NUMBER"));
  for (const char* cell : {"[0.2, 0.8]", "[1, -1]", "['cat', 'dog", "[[1, 2], [3]]"}) {
    EXPECT_THAT(error_of([&] { labels_of_cells({"[1, 2]", cell}); }), says("line 3", "no list of classes")) << cell;
  }

  data::LabelFile grid = data::LabelFile::read("a.csv", table_of_cells(cross_cells({"a", "b"}, ";", {"x", "y"})));
  data::clean_labels(grid, {});
  EXPECT_THAT(grid.warning, says("'a;x'", "data.label_separator=';'"));
}

TEST(LabelLists, AreNotAssumedOfNamesThatShareWordsOrOfPathsOrRanges) {
  std::string soils = "file,label\n";
  for (const char* name : {"sand", "loamy sand", "sandy loam", "loam", "silt loam", "silt", "sandy clay loam",
                           "clay loam", "silty clay loam", "sandy clay", "silty clay", "clay"}) {
    soils += fmt::format("{}.jpg,{}\n", soils.size(), name);
  }
  EXPECT_THAT(error_of([&] { labels_of_table(soils); }), says("may be several labels", "data.label_separator=never"));
  for (const CellTexts& cells :
       {CellTexts{"Men|Shoes", "Women|Shoes", "Home|Kitchen|Pans"}, CellTexts{"[0, 10]", "[10, 20]", "[20, 30]"}}) {
    EXPECT_THAT(error_of([&] { labels_of_cells(cells); }), says("may be several labels")) << cells.back();
    EXPECT_EQ(labels_of_cells(cells, {.separator = "never"}), cells);
  }
  EXPECT_EQ(labels_of_cells({"[0, 1]", "[2, 3]"}, {.separator = ","}), (CellTexts{"0+1", "2+3"}));
}

TEST(LabelLists, MayHaveARowForEachLabel) {
  EXPECT_EQ(labels_of_table("a.jpg,dog\nb.jpg,dog\na.jpg,cat\n", {.separator = "rows"}), (CellTexts{"cat+dog", "dog"}));
}

TEST(LabelLists, AreCleanedLabelByLabel) {
  EXPECT_EQ(labels_of_cells({"cat|dog", "cat", "Cat|None", "dog"}), (CellTexts{"cat+dog", "cat", "cat", "dog"}));
  CellTexts cells(9, "forest|road");
  cells.emplace_back("forset|road");
  EXPECT_THAT(error_of([&] { labels_of_cells(cells); }), says("line 11", "'forset'", "'forest'"));
}

TEST(LabelColumns, GiveEachClassAYesOrNo) {
  for (const char* text : {"filename, cat, None\na.jpg, 1, 1\nb.jpg, 0, 0\nc.jpg, 0, 1\n",
                           ",id,cat,None\n0,7,1.0,1.0\n1,8,0.0,0.0\n2,9,0.0,1.0\n",
                           "None;cat;Bild\nTRUE;TRUE;a.jpg\nFALSE;FALSE;b.jpg\nTRUE;FALSE;c.jpg\n",
                           "study,cat,None\nx1,1,1\nx2,-1,-1\nx3,-1,1\n",
                           "file,split,cat,None\na.jpg,train,1,1\nb.jpg,val,0,0\nc.jpg,train,0,1\n"}) {
    EXPECT_EQ(labels_of_table(text), (CellTexts{"None+cat", "-", "None"})) << text;
  }
  const std::string named_like_columns = "filename,label,path\na.jpg,1,1\nb.jpg,0,1\n";
  EXPECT_EQ(labels_of_table(named_like_columns, {.path = "train/_classes.csv"}), (CellTexts{"label+path", "path"}));
  EXPECT_EQ(labels_of_table("file,label,blurred\na.jpg,1,1\nb.jpg,0,1\n"), (CellTexts{"1", "0"}));
}

TEST(LabelColumns, BesideOtherColumnsAreNamedByTheKey) {
  const std::string text = "file,breed,old,wet\na.jpg,pug,1,1\nb.jpg,collie,0,1\n";
  EXPECT_THAT(error_of([&] { labels_of_table(text); }), says("data.label_column=NAME", "data.label_column=old,wet"));
  EXPECT_EQ(labels_of_table(text, {.column = "old,wet"}), (CellTexts{"old+wet", "wet"}));
  EXPECT_EQ(labels_of_table(text, {.column = "breed"}), (CellTexts{"pug", "collie"}));
  EXPECT_THAT(error_of([&] { labels_of_table(text, {.column = "old,dry"}); }), says("which of the columns"));
  std::string slip = "file,old,wet\n";
  for (int row = 0; row < 20; ++row) slip += fmt::format("{}.jpg,0,{}\n", row, row == 17 ? 2 : 1);
  EXPECT_THAT(error_of([&] { labels_of_table(slip); }), says("line 19", "'wet'", "'2'"));
}

TEST(LabelLists, ComeBackAsTheyWereWrittenOrAreRefused) {
  const CellTexts tags{"bird", "cat", "deer", "frog", "ship", "truck"};
  int accepted = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Random random(Purpose::kSynthetic, seed);
    const std::string separator = CellTexts{"|", ";", ", ", " "}[seed % 4];
    CellTexts cells, expected;
    for (int row = 0; row < 40; ++row) {
      std::set<std::string> own;
      for (std::int64_t count = random.below(4); count > 0; --count) own.insert(tags[random.below(6)]);
      cells.push_back(fmt::format("{}", fmt::join(own, separator)));
      expected.push_back(own.empty() ? "-" : fmt::format("{}", fmt::join(own, "+")));
    }
    error_of([&] {
      EXPECT_EQ(labels_of_cells(cells, {.empty_cells = "no_class"}), expected) << seed;
      ++accepted;
    });
    const std::string damaged = mutated(R"(['a', "b\"", 3])", seed, R"([]{}()'",\ |u0)");
    error_of([&] { EXPECT_EQ(labels_of_cells({"['x', 'y']", damaged}).front(), "x+y") << damaged; });
  }
  EXPECT_GT(accepted, 190);
}

}  // namespace
}  // namespace keel::test
