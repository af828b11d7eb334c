// Well-known downloads in miniature. Each trains with its own classes and splits, or stops with the way there.
#include <spdlog/fmt/fmt.h>

#include "support/images.h"
#include "support/trees.h"

namespace keel::test {
namespace {

using Download = DataTree;
using ClassSizes = std::map<std::string, std::int64_t>;

TEST_F(Download, OxfordPets) {
  const std::string names = "{Abyssinian,beagle}_{1,2,3,4,5}";
  add_images("images/" + names + ".jpg annotations/trimaps/" + names + ".png");
  const std::string train = lines("Abyssinian_{1,2,3}~1~1~1 beagle_{1,2,3}~2~2~1");
  const std::string test = lines("Abyssinian_{4,5}~1~1~1 beagle_{4,5}~2~2~1");
  add_file("annotations/trainval.txt", train);
  add_file("annotations/test.txt", test);
  add_file("annotations/list.txt", "#Image CLASS-ID SPECIES BREED ID\n#ID: 1:37 Class ids\n" + train + test);
  add_file("annotations/xmls/beagle_1.xml");
  add_file("images.tar.gz", gzipped("what was unpacked"));
  EXPECT_TRUE(stops_with({"trainval.txt, line 1", "data.label_column"}));
  EXPECT_EQ(balance({"data.label_column=2"}), (Balance{{"0", {0, 0}}, {"1", {3, 2}}, {"2", {3, 2}}}));
}

TEST_F(Download, OxfordFlowers) {
  add_images("jpg/image_0000{1,2,3,4}.jpg");
  add_file("imagelabels.mat");
  add_file("setid.mat");
  EXPECT_TRUE(stops_with({"no label file", "labels.csv"}));
  add_file("labels.csv", lines("image_0000{1,2}.jpg,lotus image_0000{3,4}.jpg,rose"));
  EXPECT_EQ(held_out_classes(), (ClassSizes{{"lotus", 2}, {"rose", 2}}));
}

TEST_F(Download, Food101) {
  add_images("food-101/images/{apple_pie,waffles}/{11,12,13,14,15}.jpg");
  add_file("food-101/meta/train.txt", lines("{apple_pie,waffles}/{11,13,15}"));
  add_file("food-101/meta/test.txt", lines("{apple_pie,waffles}/{12,14}"));
  add_file("food-101/meta/classes.txt", "apple_pie\nwaffles\n");
  add_file("food-101/meta/labels.txt", "Apple pie\nWaffles\n");
  add_file("food-101/meta/test.json", "{}");
  EXPECT_EQ(balance(), (Balance{{"apple_pie", {3, 2}}, {"waffles", {3, 2}}}));
}

TEST_F(Download, Cub200) {
  add_images("CUB_200_2011/images/001.Albatross/a_{1,2,3}.jpg CUB_200_2011/images/002.Auklet/b_{1,2,3}.jpg");
  add_file("CUB_200_2011/images.txt",
           "1 001.Albatross/a_1.jpg\n2 001.Albatross/a_2.jpg\n3 001.Albatross/a_3.jpg\n"
           "4 002.Auklet/b_1.jpg\n5 002.Auklet/b_2.jpg\n6 002.Auklet/b_3.jpg\n");
  add_file("CUB_200_2011/image_class_labels.txt", lines("{1,2,3}~1 {4,5,6}~2"));
  add_file("CUB_200_2011/train_test_split.txt", lines("{1,4}~0 {2,3,5,6}~1"));
  add_file("CUB_200_2011/classes.txt", "1 001.Albatross\n2 002.Auklet\n");
  add_file("attributes.txt", "1 has_bill_shape::curved\n");
  EXPECT_TRUE(stops_with({"train_test_split.txt", "val.txt"}));
  add_file("val.txt", "001.Albatross/a_1.jpg\n002.Auklet/b_1.jpg\n");
  EXPECT_EQ(balance(), (Balance{{"001.Albatross", {2, 1}}, {"002.Auklet", {2, 1}}}));
}

TEST_F(Download, StanfordCars) {
  add_images("cars_{train,test}/0000{1,2,3,4}.jpg");
  add_file("devkit/cars_train_annos.mat");
  add_file("devkit/train_perfect_preds.txt", lines("{14,3,14,3}"));
  EXPECT_TRUE(stops_with({"cars_train has images", "no label file"}));
  add_file("train.csv", lines("0000{1,2}.jpg,Audi 0000{3,4}.jpg,BMW"));
  add_file("test.csv", lines("0000{1,2,3}.jpg,BMW 00004.jpg,Audi"));
  EXPECT_EQ(balance(), (Balance{{"Audi", {2, 1}}, {"BMW", {2, 3}}}));
}

TEST_F(Download, StanfordDogs) {
  add_images("Images/{n01-Chihuahua,n02-Maltese_dog}/{1,2,3}.jpg");
  for (const std::string& name : expanded("Annotation/n01-Chihuahua/1 {file,train,test}_list.mat")) add_file(name);
  EXPECT_TRUE(stops_with({"test_list.mat", "val.txt", "data.val_split=holdout"}));
  EXPECT_EQ(held_out_classes({"data.val_split=holdout"}), (ClassSizes{{"n01-Chihuahua", 3}, {"n02-Maltese_dog", 3}}));
}

TEST_F(Download, Places365) {
  add_images("data_256/{a/airfield,a/alley,b/balcony/exterior,b/balcony/interior}/0000000{1,2}.jpg");
  add_images("val_256/Places365_val_0000000{1,2,3,4,5}.jpg test_256/Places365_test_00000001.jpg");
  add_file("places365_train_standard.txt",
           lines("/a/airfield/0000000{1,2}.jpg~0 /a/alley/0000000{1,2}.jpg~1 "
                 "/b/balcony/exterior/0000000{1,2}.jpg~2 /b/balcony/interior/0000000{1,2}.jpg~3"));
  add_file("places365_val.txt", lines("Places365_val_0000000{1.jpg~3,2.jpg~1,3.jpg~0,4.jpg~2,5.jpg~1}"));
  add_file("places365_test.txt", "Places365_test_00000001.jpg\n");
  add_file("categories_places365.txt", "/a/airfield 0\n/a/alley 1\n/b/balcony/exterior 2\n/b/balcony/interior 3\n");
  EXPECT_EQ(balance(), (Balance{{"airfield", {2, 1}}, {"alley", {2, 2}}, {"exterior", {2, 1}}, {"interior", {2, 1}}}));
}

TEST_F(Download, Sun397) {
  add_images("SUN397/{a/abbey,a/alley,c/church/indoor,c/church/outdoor}/sun_{a,b}.jpg");
  add_file("SUN397/ClassName.txt", lines("/a/{abbey,alley} /c/church/{indoor,outdoor}"));
  EXPECT_TRUE(stops_with({"2 classes (a, c)", "4 classes (abbey, alley", "data.class_level=2"}));
  EXPECT_EQ(held_out_classes({"data.class_level=2"}),
            (ClassSizes{{"abbey", 2}, {"alley", 2}, {"church/indoor", 2}, {"church/outdoor", 2}}));
}

TEST_F(Download, TinyImageNet) {
  for (const std::string id : {"n01", "n02"}) {
    add_images(fmt::format("tiny-imagenet-200/train/{0}/images/{0}_{{0,1,2}}.JPEG", id));
    add_file(fmt::format("tiny-imagenet-200/train/{0}/{0}_boxes.txt", id), lines(id + "_{0,1,2}.JPEG\t0\t10\t63\t58"));
  }
  add_images("tiny-imagenet-200/val/images/val_{0,1,2}.JPEG tiny-imagenet-200/test/images/test_0.JPEG");
  add_file("tiny-imagenet-200/val/val_annotations.txt",
           lines("val_{0.JPEG\tn02,1.JPEG\tn01,2.JPEG\tn02}\t0\t32\t44\t62"));
  add_file("tiny-imagenet-200/wnids.txt", "n02\nn01\n");
  add_file("tiny-imagenet-200/words.txt", "n01\tgoldfish, Carassius auratus\n");
  EXPECT_EQ(balance(), (Balance{{"n01", {3, 1}}, {"n02", {3, 2}}}));
}

TEST_F(Download, Caltech101) {
  add_images("caltech-101/101_ObjectCategories/{BACKGROUND_Google,Faces,ant}/image_000{1,2}.jpg");
  add_file("caltech-101/101_ObjectCategories/BACKGROUND_Google/tmp");
  add_file("caltech-101/Annotations/ant/annotation_0001.mat");
  add_file("caltech-101/101_ObjectCategories.tar.gz", gzipped("what was unpacked"));
  EXPECT_EQ(held_out_classes(), (ClassSizes{{"BACKGROUND_Google", 2}, {"Faces", 2}, {"ant", 2}}));
}

TEST_F(Download, EuroSat) {
  add_images("2750/Forest/Forest_{1,2,3}.jpg 2750/River/River_{1,2}.jpg");
  folder.write("EuroSAT.zip", zip_bytes(members_of(folder / "set")));
  for (const char* root : {"data.root=set", "data.root=EuroSAT.zip"}) {
    EXPECT_EQ(held_out_classes({root}), (ClassSizes{{"Forest", 3}, {"River", 2}}));
  }
}

TEST_F(Download, DescribableTextures) {
  add_images("dtd/images/{banded,woven}/{1,2,3,4}.jpg");
  add_file("dtd/labels/train1.txt", lines("{banded,woven}/{1,2}.jpg"));
  add_file("dtd/labels/val1.txt", lines("{banded,woven}/3.jpg"));
  add_file("dtd/labels/test1.txt", lines("{banded,woven}/4.jpg"));
  add_file("dtd/labels/train2.txt", lines("{banded,woven}/{3,4}.jpg"));
  add_file("dtd/labels/val2.txt", lines("{banded,woven}/1.jpg"));
  add_file("dtd/labels/labels_joint_anno.txt", lines("banded/{1,2,3,4}.jpg~banded~lined woven/{1,2,3,4}.jpg~woven"));
  EXPECT_TRUE(stops_with({"several lists", "data.train_split=train1.txt"}));
  EXPECT_TRUE(stops_with({"several lists", "data.val_split=val1.txt"}, {"data.train_split=train1.txt"}));
  EXPECT_EQ(balance({"data.train_split=train1.txt", "data.val_split=val1.txt"}),
            (Balance{{"banded", {2, 1}}, {"woven", {2, 1}}}));
}

TEST_F(Download, FgvcAircraft) {
  add_images("data/images/00{1,2,3,4,5,6,7}.jpg");
  add_file("data/images_train.txt", lines("00{1,2,3,4}"));
  add_file("data/images_variant_train.txt", lines("00{1,2}~707-320 00{3,4}~Cessna~172"));
  add_file("data/images_manufacturer_train.txt", lines("00{1,2,3}~Boeing 004~Cessna"));
  add_file("data/images_variant_val.txt", lines("005~707-320 00{6,7}~Cessna~172"));
  add_file("data/images_manufacturer_val.txt", lines("00{5,6}~Boeing 007~Cessna"));
  add_file("data/images_box.txt", lines("00{1,2,3,4,5,6,7}~83~155~964~462"));
  EXPECT_TRUE(stops_with({"several label files", "images_variant_train.txt", "data.train_split="}));
  EXPECT_EQ(balance({"data.train_split=images_variant_train.txt", "data.val_split=images_variant_val.txt"}),
            (Balance{{"707-320", {2, 1}}, {"Cessna 172", {2, 2}}}));
}

TEST_F(Download, MitIndoorScenes) {
  add_images("Images/{bakery,trainstation}/{a,b,c,d}.jpg");
  add_file("TrainImages.txt", lines("{bakery,trainstation}/{a,b}.jpg"));
  add_file("TestImages.txt", lines("{bakery,trainstation}/c.jpg"));
  EXPECT_EQ(balance(), (Balance{{"bakery", {2, 1}}, {"trainstation", {2, 1}}}));
}

TEST_F(Download, GermanTrafficSigns) {
  add_images("GTSRB/Final_Training/Images/0000{0,1}/00000_0000{0,1}.ppm GTSRB/Final_Test/Images/0000{0,1,2}.ppm");
  const std::string header = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\n";
  add_file("GTSRB/Final_Training/Images/00000/GT-00000.csv", header + lines("00000_0000{0,1}.ppm;29;30;5;6;24;25;0"));
  add_file("GTSRB/Final_Training/Images/00001/GT-00001.csv", header + lines("00000_0000{0,1}.ppm;29;30;5;6;24;25;1"));
  add_file("GTSRB/Final_Test/Images/GT-final_test.test.csv",
           "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2\n" + lines("0000{0,1,2}.ppm;53;54;6;5;48;49"));
  add_file("GT-final_test.csv", header + lines("0000{0,2}.ppm;53;54;6;5;48;49;1 00001.ppm;42;45;5;5;36;40;0"));
  EXPECT_EQ(balance(), (Balance{{"00000", {2, 1}}, {"00001", {2, 2}}}));
}

TEST_F(Download, Imagenette) {
  add_images("imagenette2/train/{n01,n02}/{1,2,3}.JPEG imagenette2/val/{n01,n02}/{4,5}.JPEG");
  add_file("imagenette2/noisy_imagenette.csv",
           "path,noisy_labels_0,noisy_labels_50,is_valid\n" +
               lines("train/n01/{1,2,3}.JPEG,n01,n01,False train/n02/{1,2,3}.JPEG,n02,n01,False "
                     "val/n01/{4,5}.JPEG,n01,n01,True val/n02/{4,5}.JPEG,n02,n02,True"));
  EXPECT_EQ(balance(), (Balance{{"n01", {3, 2}}, {"n02", {3, 2}}}));
}

TEST_F(Download, Cifar100InFolders) {
  add_images("train/{bus,train}/{1,2}.png test/{bus,train}/1.png");
  EXPECT_EQ(balance(), (Balance{{"bus", {2, 1}}, {"train", {2, 1}}}));
}

TEST_F(Download, OfficeHome) {
  add_images("OfficeHome/{Art,Real~World}/{Bed,Pen,Sink}/0000{1,2}.jpg");
  EXPECT_TRUE(stops_with({"2 classes (Art, Real World)", "3 classes (Bed, Pen, Sink)", "data.class_level"}));
  EXPECT_EQ(held_out_classes({"data.class_level=2"}), (ClassSizes{{"Bed", 4}, {"Pen", 4}, {"Sink", 4}}));
}

TEST_F(Download, KagglesDogBreeds) {
  add_images("train/{0a,1b,2c,3d}.jpg test/{4e,5f}.jpg");
  add_file("labels.csv", "id,breed\n" + lines("{0a,2c},dingo {1b,3d},pug"));
  add_file("sample_submission.csv", "id,dingo,pug\n" + lines("{4e,5f},0.5,0.5"));
  EXPECT_EQ(held_out_classes(), (ClassSizes{{"dingo", 2}, {"pug", 2}}));
}

TEST_F(Download, KagglesDogsAndCats) {
  Members train;
  for (const std::string& name : expanded("train/{cat,dog}.{0,1}.jpg")) train.emplace_back(name, image_for(name));
  add_file("train.zip", zip_bytes(train));
  add_file("test1.zip", zip_bytes({{"test1/1.jpg", image_for("1")}, {"test1/2.jpg", image_for("2")}}));
  add_file("sampleSubmission.csv", "id,label\n1,0\n2,0\n");
  EXPECT_TRUE(stops_with({"train.zip has images", "no label file"}));
  add_file("labels.csv", lines("cat.{0,1}.jpg,cat dog.{0,1}.jpg,dog"));
  EXPECT_EQ(held_out_classes(), (ClassSizes{{"cat", 2}, {"dog", 2}}));
}

TEST_F(Download, KagglesChestXRays) {
  add_images("chest_xray/{,chest_xray/}{train,test}/{NORMAL,PNEUMONIA}/{1,2}.jpeg");
  add_images("chest_xray/{,chest_xray/}val/{NORMAL,PNEUMONIA}/1.jpeg chest_xray/__MACOSX/train/NORMAL/1.jpeg");
  EXPECT_EQ(balance(), (Balance{{"NORMAL", {2, 1}}, {"PNEUMONIA", {2, 1}}}));
  EXPECT_EQ(balance({"data.val_split=test"}), (Balance{{"NORMAL", {2, 2}}, {"PNEUMONIA", {2, 2}}}));
}

TEST_F(Download, KagglesSkinLesions) {
  add_images("HAM10000_images_part_1/ISIC_{1,2,3}.jpg HAM10000_images_part_2/ISIC_{4,5}.jpg");
  add_file("HAM10000_metadata.csv",
           "lesion_id,image_id,dx,age\n" + lines("HAM_1,ISIC_{1,3,4},nv,80.0 HAM_2,ISIC_{2,5},mel,75.0"));
  EXPECT_TRUE(stops_with({"HAM10000_metadata.csv", "data.label_column"}));
  EXPECT_EQ(held_out_classes({"data.label_column=dx"}), (ClassSizes{{"mel", 2}, {"nv", 3}}));
}

TEST_F(Download, KagglesTableOfTestImagesWithoutClasses) {
  add_images("images/Train_{0,1,2,3}.jpg images/Test_{0,1,2}.jpg");
  add_file("train.csv", "image_id,site,target\n" + lines("Train_{0,1},1,0 Train_{2,3},0,1"));
  add_file("test.csv", "image_id,site\n" + lines("Test_{0,1},0 Test_2,1"));
  EXPECT_EQ(held_out_classes(), (ClassSizes{{"0", 2}, {"1", 2}}));
}

TEST_F(Download, KagglesFruits) {
  add_images("fruits-360_{100x100,original-size}/fruits-360/{Training,Test}/{Apple,Pear}/{1,2}.jpg");
  EXPECT_TRUE(stops_with({"has splits of its own", "data.root="}));
  EXPECT_EQ(balance({"data.root=set/fruits-360_100x100"}), (Balance{{"Apple", {2, 2}}, {"Pear", {2, 2}}}));
}

TEST_F(Download, RoboflowsFolders) {
  add_images("train/{paper,rock}/{1,2,3}_jpg.rf.0a1b.jpg valid/{paper,rock}/{4,5}_jpg.rf.0a1b.jpg test/rock/6.jpg");
  add_file("README.roboflow.txt", "Rock Paper Scissors - v1\n==========\n\nIt includes 11 images.\n");
  EXPECT_EQ(balance(), (Balance{{"paper", {3, 2}}, {"rock", {3, 2}}}));
}

TEST_F(Download, RoboflowsColumnForEachClass) {
  add_images("{train,valid}/{1,2,3,4}.jpg");
  for (const std::string& name : expanded("{train,valid}/_classes.csv")) {
    add_file(name, "filename, paper, rock\n" + lines("{1,2}.jpg,~1,~0 {3,4}.jpg,~0,~1"));
  }
  EXPECT_EQ(balance(), (Balance{{"paper", {2, 2}}, {"rock", {2, 2}}}));

  add_file("train/_classes.csv", "filename, 10, 50\n" + lines("{1,2}.jpg,1,0 {3,4}.jpg,0,1"));
  add_file("valid/_classes.csv", "filename, 10, 50, Unlabeled\n" + lines("{1,2}.jpg,1,0,0 3.jpg,0,1,0 4.jpg,0,0,1"));
  EXPECT_EQ(balance(), (Balance{{"10", {2, 2}}, {"50", {2, 1}}}));
}

TEST_F(Download, TablesThatKeelCannotReadAreNamed) {
  add_file("data-00000-of-00001.arrow", "ARROW1");
  EXPECT_TRUE(stops_with({"data-00000-of-00001.arrow", "to_parquet"}));
}

TEST_F(Download, HuggingFacesImageFolder) {
  add_images("{train,validation}/000{1,2,3,4}.png");
  add_file("train/metadata.csv", "file_name,label\n" + lines("000{1,2}.png,cat 000{3,4}.png,dog"));
  add_file("validation/metadata.csv", "file_name,label\n" + lines("0001.png,dog 000{2,3,4}.png,cat"));
  EXPECT_EQ(balance(), (Balance{{"cat", {2, 3}}, {"dog", {2, 1}}}));
}

}  // namespace
}  // namespace keel::test
