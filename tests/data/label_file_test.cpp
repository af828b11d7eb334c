#include "data/sources/labels/label_file.h"

#include "data/sources/index/build_index.h"
#include "support/messages.h"
#include "support/mutation.h"

namespace keel::test {
namespace {

/// "PATH=CLASS PATH=CLASS"
std::string label_rows(const std::string& bytes, const std::vector<std::string>& declared = {}) {
  data::LabelFile file = data::LabelFile::read("val.csv", bytes);
  data::clean_labels(file, declared);
  if (file.problem) throw InputError(*file.problem);
  std::string rows;
  for (const data::LabelRow& row : file.rows) rows += (rows.empty() ? "" : " ") + row.path + "=" + row.label;
  return rows;
}

/// "IMAGE=CLASS IMAGE=CLASS"
std::string labelled_by(const std::string& bytes, const std::vector<std::string>& images) {
  data::FileList list;
  for (const std::string& image : images) list.add(image);
  const data::FileSubset all = data::FileSubset::all_of(list);
  const data::LabelFile file = data::LabelFile::read("val.csv", bytes);
  const data::Index index = data::index_by_label_file(all, data::ImageFinder(all).match(file));
  std::string rows;
  for (std::int64_t i = 0; i < index.size(); ++i) {
    rows += (rows.empty() ? "" : " ") + index.names[i] + "=" + index.class_names.at(index.labels[i]);
  }
  return rows;
}

TEST(LabelFile, ReadsTheSameRowsHoweverItWasSaved) {
  for (const char* text : {
           "a 1.jpg\t3\nb.PNG\t0",
           "a 1.jpg 3\nb.PNG   0 \n",
           "\357\273\277a 1.jpg,3\r\n\r\nb.PNG, 0\r\n,\r\n",
           "# my labels\nBild;Klasse\ra 1.jpg;3.0\rb.PNG;0\r",
           "sep=;\nLabels of 2024;\n\"File Name\";\"Label\"\n\"a 1.jpg\";\"3\"\n\"b.PNG\";\"0\"\n",
           ",path,width,label\n0,a 1.jpg,640,3\n1,b.PNG,,0\n",
           "label\timage\n3\ta 1.jpg\n0\tb.PNG\n",
           "3 a 1.jpg\n0 b.PNG\n",
           "notes;file;label;\n\"x, y;\nz\";a 1.jpg;3;\nw, v;b.PNG;0;\n",
           R"( [ ["a 1.jpg", 3], ["b.PNG", "0"] ])",
       }) {
    EXPECT_EQ(label_rows(text), "a 1.jpg=3 b.PNG=0") << text;
  }
  EXPECT_EQ(label_rows(std::string("\xff\xfe"
                                   "a\0,\0"
                                   "1\0",
                                   8)),
            "a=1");
}

TEST(LabelFile, RefusesUtf16WithoutAMarkButReadsWhatExcelSavesAsCsv) {
  EXPECT_THAT(error_of([] { label_rows(std::string("a\0,\0b\0", 6)); }), says(":1:", "CSV UTF-8"));
  EXPECT_EQ(label_rows("a.jpg,tea\r\nb.jpg,caf\xe9\r\n"), "a.jpg=tea b.jpg=caf\xe9");  // Windows-1252
}

TEST(LabelFile, KeepsSeparatorsInsideNamesAndDropsKagglesBoxes) {
  EXPECT_EQ(label_rows("a,b.jpg great white shark\n"), "a,b.jpg=great white shark");
  EXPECT_EQ(label_rows("a;b.jpg,\"tench, \"\"Tinca\"\"\"\n"), "a;b.jpg=tench, \"Tinca\"");
  EXPECT_EQ(label_rows("ImageId,PredictionString\nval_1,n01 85 1 499 272 n01 1 2 3 4 \nval_2,n02 0 0 9 9 \n"),
            "val_1=n01 val_2=n02");
}

TEST(LabelFile, NeverTakesTheNumberOfARowForItsImage) {
  for (const char* text : {
           ",id,label\n0,7,cat\n1,0,dog\n",
           ",photo,label\n0,7,cat\n1,0,dog\n",
           ",label,photo\n0,cat,7\n1,dog,0\n",
           "label,photo\ncat,7\ndog,0\n",
           "Unnamed: 0,id,label\n0,7,cat\n1,0,dog\n",
           "id width label\n7 640 cat\n0 480 dog\n",
       }) {
    EXPECT_EQ(label_rows(text), "7=cat 0=dog") << text;
  }
  for (const std::string header : {"id,photo,label", ",0,1", ",Bild,Klasse"}) {
    EXPECT_EQ(label_rows(header + "\n0,7.jpg,cat\n"), "7.jpg=cat") << header;
  }
  EXPECT_EQ(label_rows("id,url,label\n7,http://host/0.jpg,cat\n"), "7=cat");
  EXPECT_THAT(error_of([] { label_rows("row,photo,label\n0,7,cat\n"); }), says("line 1", "is the image", "filename"));
}

TEST(LabelFile, RefusesFieldsThatNoHeaderNames) {
  for (const std::string line : {"b.jpg,640,3", "b.jpg,tench, Tinca", "1,b.jpg,3", "b.jpg,0,1,0,0,0",
                                 "b.jpg,10,20,30,40,3", "b.jpg,3,0,5,60,60"}) {
    EXPECT_THAT(error_of([&] { label_rows("a.jpg,1\n" + line); }), says("line 2", line, "header"));
  }
  EXPECT_THAT(error_of([] { label_rows("id,file,label\n0,a.jpg,tench, Tinca\n"); }), says("line 2", "3 columns"));
  EXPECT_EQ(label_rows("Labels of 2024\na.jpg Boeing 747\nb.jpg 20 - 30\n"), "a.jpg=Boeing 747 b.jpg=20 - 30");
}

TEST(LabelFile, NamesTheLineThatItCannotRead) {
  const auto refusal = [](const std::string& text) { return error_of([&] { label_rows(text); }); };
  EXPECT_THAT(refusal("a.jpg,1\n\nb.jpg\n"), says("val.csv, line 3", "'b.jpg'"));
  EXPECT_THAT(refusal("a.jpg,1\nb.jpg,\"cat\n"), says("line 2"));
  EXPECT_THAT(refusal("a.jpg 1\nb.jpg 0 0 0 1 0\n"), says("line 2", "several labels"));
  EXPECT_THAT(refusal("filename,width,height\na.jpg,0,9\n"), says("line 1", "which of the columns"));
  EXPECT_THAT(refusal("path,label\n"), says("lists no images"));
  EXPECT_THAT(refusal(R"([["a.jpg", 1], ["b.jpg"]])"), says("entry 2", "a path and a class"));
  EXPECT_THAT(refusal(R"([["a.jpg", 1], ["b.j)"), says("entry 2", "cut short"));
}

TEST(LabelFile, MayListImagesAlone) {
  for (const char* text : {"a/1.jpg\nb c/2.jpg\n", "file\na/1.jpg\nb c/2.jpg\n", ",id\n0,a/1.jpg\n1,b c/2.jpg\n"}) {
    EXPECT_FALSE(data::LabelFile::read("val.txt", text).has_labels) << text;
    EXPECT_EQ(label_rows(text), "a/1.jpg= b c/2.jpg=") << text;
  }
}

TEST(LabelFile, TellsSlipsFromClassesThatOnlyLookAlike) {
  const auto table = [](const std::vector<std::pair<std::string, int>>& labels) {
    std::string text;
    for (const auto& [label, rows] : labels) {
      for (int i = 0; i < rows; ++i) text += "x.jpg," + label + "\n";
    }
    return text;
  };
  for (const auto& [usual, other] :
       {std::pair{"a", "A"}, {"C", "C++"}, {"15", "1.5"}, {"n01", "n02"}, {"dog", "hot dog"}}) {
    EXPECT_THAT(label_rows(table({{usual, 9}, {other, 1}})), testing::EndsWith(std::string("=") + other));
  }
  for (const auto& [usual, slip] : {std::pair{"café", "CAFÉ"}, {"caf\xc3\xa9", "cafe\xcc\x81"}}) {
    EXPECT_THAT(label_rows(table({{usual, 9}, {slip, 1}})), testing::EndsWith(std::string("=") + usual));
  }
  for (const char* slip : {"great_dane", "great dane.", "great dnae", "great danes"}) {
    const std::string text = table({{"great dane", 9}, {slip, 1}});
    EXPECT_THAT(error_of([&] { label_rows(text); }), says("line 10", slip, "9 rows", "classes.txt"));
    EXPECT_THAT(label_rows(text, {"great dane", slip}), testing::EndsWith(slip));
  }
  EXPECT_THAT(error_of([&] { label_rows(table({{"Bb", 5}, {"bb", 4}})); }), says("line 6", "much like"));
}

TEST(LabelFile, FindsImagesByTheEndsOfTheirPathsButNeverAnotherImage) {
  const std::vector<std::string> images{"1.JPEG", "cat/2.jpg", "dog/2.jpg", "dog/3.jpg"};
  EXPECT_EQ(labelled_by("C:\\data\\val\\1.jpeg,x\n3,y\n./cat/2,z\n", images), "1.JPEG=x dog/3.jpg=y cat/2.jpg=z");
  const auto refusal = [&](const std::string& text) { return error_of([&] { labelled_by(text, images); }); };
  EXPECT_THAT(refusal("1.JPEG,x\ncat/3.jpg,x\n"), says("line 2", "no image 'cat/3.jpg'"));
  EXPECT_THAT(refusal("2.jpg,x\n"), says("line 1", "cat/2.jpg", "dog/2.jpg"));
  EXPECT_THAT(refusal("3.jpg,x\ndog/3.jpg,y\n"), says("line 2", "another class in line 1"));
}

TEST(LabelFile, NamesNumberedClassesAfterTheirFoldersWhereEachHasItsOwn) {
  EXPECT_EQ(labelled_by("a/1.jpg 1\nb/1.jpg 0\n", {"a/1.jpg", "b/1.jpg"}), "a/1.jpg=a b/1.jpg=b");
  EXPECT_EQ(labelled_by("a/1.jpg 1\na/2.jpg 0\n", {"a/1.jpg", "a/2.jpg"}), "a/1.jpg=1 a/2.jpg=0");
}

TEST(LabelFile, KeepsTheRowsAroundAnyDamageOrRefusesTheFile) {
  const std::vector<std::string> images{"first.jpg", "last.jpg", "1.jpg", "a b.png", "c/2.jpg"};
  for (const auto& parts : std::vector<std::array<std::string, 3>>{
           {"id,file,label\n9,first.jpg,x\n", "0,1.jpg,3\n1,\"a b.png\",4\r\n2,c/2.jpg,0", "\n8,last.jpg,y\n"},
           {"first.jpg x\n", "1 n01 1 2 3 4\nc/2.jpg 7", "\nlast.jpg y\n"},
           {R"([["first.jpg", "x"],)", R"(["1.jpg", 3], ["c/2.jpg", "4"])", R"(,["last.jpg", "y"]])"}}) {
    constexpr std::uint64_t kSeeds = 2000;
    std::uint64_t accepted = 0;
    for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
      error_of([&] {
        const std::string rows = labelled_by(parts[0] + mutated(parts[1], seed, "\t ,;\"\n[]./#0") + parts[2], images);
        EXPECT_THAT(rows, testing::AllOf(testing::StartsWith("first.jpg=x "), testing::EndsWith(" last.jpg=y")))
            << seed;
        ++accepted;
      });
    }
    EXPECT_GT(accepted, 0U);
    EXPECT_LT(accepted, kSeeds);
  }
}

}  // namespace
}  // namespace keel::test
