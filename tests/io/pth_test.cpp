#include "io/pth/pth.h"

#include <random>

#include "core/bytes.h"
#include "core/progress.h"
#include "core/zip.h"
#include "support/files.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/mutation.h"
#include "support/tensors.h"
#include "weights/pretrained.h"

namespace keel::test {
namespace {

using namespace std::string_literals;

fs::path made_by_torch(const std::string& name) { return source_file("tests/fixtures/pth/" + name + ".pth"); }

/// 0, 1, 2 ... in that shape.
at::Tensor counting(at::IntArrayRef shape) {
  return (random_tensor(shape, 0).fill_(1).view(-1).cumsum(0) - 1).view(shape);
}

std::string repeated(const std::string& part, int times) {
  std::string whole;
  for (int i = 0; i < times; ++i) whole += part;
  return whole;
}

// Pieces of pickles, from the description in Python's pickletools.

std::string pickled(std::string_view text) { return "X" + to_little_endian(text.size(), 4).append(text); }

std::string pickled(std::int64_t number) { return "\x8a\x08" + to_little_endian(number, 8); }

std::string pickled_tuple(const std::vector<std::int64_t>& numbers) {
  std::string out = "(";
  for (const std::int64_t number : numbers) out += pickled(number);
  return out + "t";
}

struct View {
  std::vector<std::int64_t> shape{24};
  std::vector<std::int64_t> strides{1};
  std::int64_t offset = 0;
  std::string key = "0";
  std::string storage = "FloatStorage";
};

std::string pickled(const View& view) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + pickled("storage") + "ctorch\n" + view.storage + "\n" +
         pickled(view.key) + pickled("cpu") + pickled(24) + "tQ" + pickled(view.offset) + pickled_tuple(view.shape) +
         pickled_tuple(view.strides) + "\x89}tR";
}

std::string pickled_dict(const std::vector<std::pair<std::string, std::string>>& entries) {
  std::string out = "}(";
  for (const auto& [key, value] : entries) out += pickled(key) + value;
  return out + "u";
}

/// A state dict whose one tensor, w, is the number.
std::string state_with(std::int64_t number) {
  return pickled_dict({{"w", pickled(View{.shape = {1}, .offset = number})}});
}

class Pth : public testing::Test {
 protected:
  /// Its storage "0" holds 0, 1 ... 23.
  fs::path file_with(const std::string& pickle, const std::map<std::string, std::string>& more = {}) {
    const at::Tensor values = counting({24});
    ZipWriter zip(folder / "x.pth");
    zip.add("any name/data.pkl", "\x80\x02" + pickle + ".");
    zip.add("any name/data/0", {static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
    for (const auto& [name, bytes] : more) zip.add("any name/" + name, bytes);
    zip.commit();
    return folder / "x.pth";
  }

  /// A new file each time: some file systems flush one that is overwritten.
  fs::path file_holding(const std::string& bytes) {
    fs::remove(folder / "x.pth");
    return folder.write("x.pth", bytes);
  }

  static std::string refusal(const fs::path& file, WeightsChoice choice = {}) {
    return error_of([&] { read_weights(file, choice); });
  }

  std::string refusal_of(const View& view) { return refusal(file_with(pickled_dict({{"w", pickled(view)}}))); }

  float chosen(const std::string& pickle, WeightsChoice choice = {}) {
    return read_weights(file_with(pickle), choice).tensors.at("w").item<float>();
  }

  TempFolder folder;
};

TEST_F(Pth, ReadsEveryTypeAndViewThatTorchSavesInBothFormsAndAllProtocols) {
  const at::Tensor grid = counting({4, 6});
  const NamedTensors expected{{"grid", grid},
                              {"transposed", grid.t()},
                              {"rows", grid.slice(0, 2)},
                              {"stepped", grid.slice(0, 1, 4, 2).slice(1, 1, 6, 3)},
                              {"expanded", grid[1].expand({3, 6})},
                              {"scalar", grid[3][5]},
                              {"empty", grid.slice(0, 0, 0)},
                              {"parameter", grid},
                              {"tagged", grid},
                              {"half", grid.to(at::kHalf)},
                              {"bfloat", grid.to(at::kBFloat16).t()},
                              {"double", grid.to(at::kDouble)},
                              {"long", grid.to(at::kLong) - (std::int64_t{1} << 40)},
                              {"int", grid.to(at::kInt)},
                              {"byte", grid.to(at::kByte)},
                              {"bool", grid > 9}};
  for (const char* name : {"zip2", "zip5", "stream2", "stream3", "stream4"}) {
    // Under a misleading name, since the bytes decide.
    const NamedTensors tensors = read_weights(folder.write("x.safetensors", contents(made_by_torch(name)))).tensors;
    EXPECT_TRUE(same_bits(tensors, expected)) << name;
    for (const auto& [key, tensor] : tensors) EXPECT_TRUE(tensor.is_contiguous()) << name << " " << key;
    EXPECT_FALSE(tensors.at("rows").is_alias_of(tensors.at("grid"))) << name;
  }
}

TEST_F(Pth, TakesTheModelOrItsAverageAndTheSettingsFromACheckpointAndRunsNothing) {
  const Weights weights = read_weights(made_by_torch("checkpoint"));
  EXPECT_TRUE(same_bits(weights.tensors, {{"weight", counting({2, 3})}}));
  EXPECT_TRUE(
      same_bits(read_weights(made_by_torch("checkpoint"), {.ema = true}).tensors, {{"weight", counting({2, 3}) + 1}}));
  EXPECT_EQ(weights.notes.at("config"), R"({"MODEL":{"DEPTH":2,"NAME":"é"},"SIZES":[224,-70000]})");
  EXPECT_EQ(weights.notes.at("args"), R"({"amp":true,"lr":0.0005,"out":null,"resume":null,"seed":1099511627776})");
  EXPECT_FALSE(path_exists("made-by-a-pickle"));
}

TEST_F(Pth, KeepsTheRestOfACheckpointWithinReach) {
  io::PthFile file(made_by_torch("checkpoint"));
  EXPECT_EQ(file.root().find("epoch")->integer, 3);
  EXPECT_EQ(file.root().find("trap")->made_by(), "posix.mkdir");
  const io::PickleValue& state = *file.root().find("optimizer")->find("state")->entries.at(0).second;
  EXPECT_TRUE(
      same_bits(io::read_pth_tensors(file, {{"m", state.find("exp_avg")}}), {{"m", counting({2, 3}).fill_(5)}}));
}

TEST_F(Pth, FindsTheWeightsWhereverTrainersPutThem) {
  const std::string tensor = pickled(View{});
  for (const char* name : {"model", "state_dict", "module", "teacher"}) {
    EXPECT_EQ(chosen(pickled_dict({{"epoch", pickled(1)}, {name, state_with(7)}})), 7) << name;
  }
  EXPECT_EQ(chosen(pickled_dict({{"run", pickled_dict({{"model", pickled_dict({{"module", state_with(7)}})}})}})), 7);
  EXPECT_EQ(chosen(pickled_dict({{"loss", tensor}, {"model", pickled("vit")}, {"state_dict", state_with(7)}})), 7);
  EXPECT_EQ(chosen(pickled_dict({{"model", pickled_dict({{"depth", pickled(2)}})}, {"state_dict", state_with(7)}})), 7);
  for (const char* name : {"model_ema", "state_dict_ema", "ema", "ema_state_dict"}) {
    const std::string both =
        pickled_dict({{name, pickled_dict({{"module", state_with(8)}})}, {"model", state_with(7)}});
    EXPECT_EQ(chosen(both), 7) << name;
    EXPECT_EQ(chosen(both, {.ema = true}), 8) << name;
  }
  const std::string swapped =
      pickled_dict({{"message_hub", "}"}, {"state_dict", state_with(8)}, {"ema_state_dict", state_with(7)}});
  EXPECT_EQ(chosen(swapped, {.ema = true}), 8);
  // Python 2's OrderedDict, with its strings and its integers.
  EXPECT_EQ(chosen("ccollections\nOrderedDict\n](](U\x01w" + pickled(View{.shape = {1}, .offset = 7}) +
                   "e](U\x01nI5000000000\nee\x85R"),
            7);
}

TEST_F(Pth, NeverGuessesAmongWeights) {
  EXPECT_THAT(refusal(file_with(pickled_dict({{"student", state_with(1)}, {"teacher", state_with(2)}}))),
              says("several sets of weights: 'student', 'teacher'", "torch.load(FILE)['student']"));
  EXPECT_THAT(refusal(file_with(pickled_dict({{"model", state_with(1)}, {"model_ema", "N"}})), {.ema = true}),
              says("no moving average"));
  EXPECT_THAT(refusal(file_with(pickled_dict({{"model_ema", state_with(1)}}))), says("only a moving average", "--ema"));
  EXPECT_THAT(refusal(file_with(pickled(View{}))), says("no state dict", "model.state_dict()"));
}

TEST_F(Pth, ReadsOnlyTheTensorsThatAreAskedFor) {
  const std::string lost = pickled_dict({{"w", pickled(View{.key = "absent"})}});
  const std::string pickle = pickled_dict({{"model", state_with(7)}, {"model_ema", lost}});
  EXPECT_EQ(chosen(pickle), 7);
  EXPECT_THAT(refusal(file_with(pickle), {.ema = true}), says("'w' has a storage that is not in the file"));
}

TEST_F(Pth, NamesOtherThingsThatPyTorchSaves) {
  EXPECT_THAT(refusal(made_by_torch("module")), says("whole pickled", "Linear", "model.state_dict()"));
  EXPECT_THAT(refusal(made_by_torch("script")), says("TorchScript", "torch.jit.load"));
  EXPECT_THAT(refusal(made_by_torch("sparse")), says("'w'", "sparse", "dense"));
  EXPECT_THAT(refusal_of({.storage = "ComplexFloatStorage"}), says("'ComplexFloatStorage'", "does not read"));
  EXPECT_THAT(refusal(file_with(state_with(1), {{"byteorder", "big"}})), says("big-endian"));
  ZipWriter zip(folder / "download.zip");
  zip.add("model.pth", contents(made_by_torch("zip2")));
  zip.commit();
  EXPECT_THAT(refusal(folder / "download.zip"), says("not one that torch.save wrote", "unzip"));
}

TEST_F(Pth, RefusesAFileThatIsCutAnywhere) {
  for (const char* name : {"zip2", "stream2"}) {
    const std::string whole = contents(made_by_torch(name));
    for (std::size_t size = 16; size < whole.size(); size += 7) {
      ASSERT_THAT(refusal(file_holding(whole.substr(0, size))), says("x.pth", "cut short", "download it again"))
          << name << " " << size;
    }
  }
}

TEST_F(Pth, NoticesAChangedBitInAZip) {
  const at::Tensor last = counting({24})[23];
  for (const View& view : {View{}, View{.shape = {2}}}) {
    std::string bytes = contents(file_with(pickled_dict({{"w", pickled(view)}})));
    bytes[bytes.find(std::string(static_cast<const char*>(last.const_data_ptr()), 4))] ^= 1;
    EXPECT_THAT(refusal(folder.write("y.pth", bytes)), says("the storage '0' fails its checksum"));
    bytes[bytes.find("cpu")] ^= 1;
    EXPECT_THAT(refusal(folder.write("y.pth", bytes)), says("its pickle fails its checksum"));
  }
}

TEST_F(Pth, RefusesZipMembersThatTogetherClaimMoreThanTheFile) {
  std::string bytes = contents(file_with(state_with(1), {{"data/1", std::string(10'000, 'x')}}));
  // The first entry's stored size, after the fixed fields, the name, zip64's tag and length, and the unpacked size.
  const std::size_t size = bytes.find("PK\1\2") + 46 + std::string_view("any name/data.pkl").size() + 12;
  bytes.replace(size, 8, to_little_endian(10'000, 8));
  EXPECT_THAT(refusal(folder.write("y.pth", bytes)), says("y.pth", "zip directory does not match"));
}

TEST_F(Pth, RefusesATensorThatLeavesItsStorageOrClaimsTooMuch) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 62;
  EXPECT_THAT(refusal_of({.shape = {25}}), says("'w' lies outside its storage"));
  EXPECT_THAT(refusal_of({.offset = 1}), says("outside its storage"));
  EXPECT_THAT(refusal_of({.offset = kHuge}), says("outside its storage"));
  EXPECT_THAT(refusal_of({.shape = {5}, .strides = {kHuge}}), says("outside its storage"));
  EXPECT_THAT(refusal_of({.strides = {-1}, .offset = 23}), says("no count"));
  EXPECT_THAT(refusal_of({.strides = {}}), says("one stride for each size"));
  EXPECT_THAT(refusal_of({.shape = std::vector<std::int64_t>(9, 1)}), says("more than 8 dimensions"));
  EXPECT_THAT(refusal_of({.shape = {1 << 30}, .strides = {0}}), says("8 times the file's size"));
  EXPECT_THAT(refusal_of({.shape = {0, kHuge, kHuge}, .strides = {0, 0, 0}}), says("8 times the file's size"));
  const std::string large = pickled(View{.shape = {3 << 20}, .strides = {0}});
  EXPECT_THAT(refusal(file_with(pickled_dict({{"a", large}, {"b", large}}))), says("'b'", "8 times"));
  EXPECT_THAT(refusal(file_with(pickled_dict({{"\x1b[2J", pickled(View{})}}))), says("not text"));
}

TEST_F(Pth, SpendsLittleOnCyclesAndRepeatsAndDepth) {
  const Stopwatch clock;
  EXPECT_THAT(refusal(file_with("}q\x00"s + pickled("model") + "h\x00s"s)), says("no state dict"));
  EXPECT_THAT(refusal(file_with("Nr\xff\xff\xff\x7f")), says("do not fit together"));
  EXPECT_THAT(refusal(file_with("\x8e\xff\xff\xff\xff\xff\xff\xff\x7f")), says("cut short"));
  EXPECT_THAT(refusal(file_with(std::string(io::kMaxPickleValues + 1, 'N'))), says("passes the limit"));
  EXPECT_THAT(refusal(file_with("N" + std::string(io::kMaxPickleSteps, '2'))), says("passes the limit"));

  const std::string laughs = "N" + repeated("q\x00(h\x00h\x00h\x00h\x00h\x00h\x00h\x00h\x00h\x00t\x86"s, 7);
  const std::string deep = "N" + std::string(500'000, '\x85');
  for (const std::string& value : {laughs, deep, "]q\x00h\x00"s + "a"}) {
    const fs::path file = file_with(pickled_dict({{"model", state_with(1)}, {"config", pickled_dict({{"a", value}})}}));
    EXPECT_THAT(refusal(file), says("the entry config", "too large or nests too deep"));
  }
  EXPECT_LT(clock.seconds(), 60);  // about one; without the limits, for ever
}

TEST_F(Pth, ReadsAnyViewAsLibTorchDoesOrRefusesIt) {
  std::mt19937_64 engine(1);
  const auto below = [&](int limit) { return static_cast<std::int64_t>(engine() % limit); };
  int accepted = 0;
  for (int round = 0; round < 300; ++round) {
    View view{.shape = {}, .strides = {}, .offset = below(12)};
    std::int64_t last = view.offset;
    for (std::int64_t rank = below(4); rank > 0; --rank) {
      view.shape.push_back(1 + below(4));
      view.strides.push_back(below(8));
      last += (view.shape.back() - 1) * view.strides.back();
    }
    if (last >= 24) {
      EXPECT_THAT(refusal_of(view), says("outside its storage")) << round;
      continue;
    }
    EXPECT_TRUE(same_bits(read_weights(file_with(pickled_dict({{"w", pickled(view)}}))).tensors,
                          {{"w", counting({24}).as_strided(view.shape, view.strides, view.offset)}}))
        << round;
    ++accepted;
  }
  EXPECT_THAT(accepted, testing::AllOf(testing::Gt(100), testing::Lt(290)));
}

TEST_F(Pth, GivesWeightsWithinTheLimitOrAnInputErrorForAnyBytes) {
  for (const char* name : {"stream2", "stream4", "checkpoint"}) {
    const std::string whole = contents(made_by_torch(name));
    int accepted = 0;
    for (std::uint64_t seed = 0; seed < 1500; ++seed) {
      const fs::path file = file_holding(mutated(whole, seed, "()}]tuesabRQqhKN02\x85\x86\x94\xff"));
      error_of([&] {
        std::int64_t bytes = 0;
        for (const auto& item : read_weights(file).tensors) bytes += static_cast<std::int64_t>(item.second.nbytes());
        EXPECT_LE(bytes, io::PthFile::kSpareBytes) << name << " " << seed;
        ++accepted;
      });
    }
    EXPECT_THAT(accepted, testing::AllOf(testing::Gt(10), testing::Lt(1400))) << name;
  }
}

TEST_F(Pth, GivesBothModelsOfACheckpointOfNewVrwkv) {
  const fs::path golden = GoldenModel::folder("vrwkv7_pth");
  KEEL_SKIP_WITHOUT(golden);
  const NamedTensors expected = read_tensors(golden / "case.safetensors");
  for (const bool ema : {false, true}) {
    const weights::Pretrained pretrained(read_weights(golden / "ckpt_epoch_3.pth", {.ema = ema}));
    EXPECT_THAT(pretrained.weights().notes.at("config"), says(R"("MODEL":{)"));
    config::Config config({}, {"model.drop_path=0"});
    pretrained.fill_settings(config);
    config.resolve_classes(pretrained.classes().value_or(0));
    const auto model = create_backbone(config.settings().model);
    pretrained.load_into(*model, weights::Pretrained::Head::kLoad);
    EXPECT_TRUE(is_near(model->forward({.images = expected.at("input")}), expected.at(ema ? "logits_ema" : "logits"),
                        kGoldenOutputs));
  }
}

TEST_F(Pth, ReadsBackWhatItWrites) {
  const at::Tensor values = random_tensor({3, 5}, 1, 0, 100);
  NamedTensors tensors{{"scalar", values.sum()}, {"empty", values.narrow(0, 0, 0)}, {"strided é", values.t()}};
  for (const auto type :
       {at::kDouble, at::kHalf, at::kBFloat16, at::kLong, at::kInt, at::kShort, at::kChar, at::kBool}) {
    tensors[c10::toString(type)] = values.to(type);
  }
  io::write_pth(folder / "x.pth", tensors);
  EXPECT_TRUE(same_bits(read_weights(folder / "x.pth").tensors, tensors));
}

TEST_F(Pth, CarriesADescriptionWholeOrIsRefused) {
  const NamedTensors tensors{{"backbone.w", counting({2, 3})}};
  const io::Description about{.settings = R"({"data": {"fit": "stretch"}})",
                              .class_names = {"10", "caf\xc3\xa9"},
                              .trained_on = "any\0\xff text"s + std::string(3'000'000, 'x')};
  io::write_pth(folder / "x.pth", tensors, about);
  const Weights weights = read_weights(folder / "x.pth");
  EXPECT_TRUE(same_bits(weights.tensors, tensors));
  EXPECT_TRUE(std::tie(weights.settings, weights.class_names, weights.trained_on) ==
              std::tie(about.settings, about.class_names, about.trained_on));
  std::string bytes = contents(folder / "x.pth");
  bytes[bytes.find("stretch")] = 'S';
  EXPECT_THAT(refusal(folder.write("x.pth", bytes)), says("keel/settings fails its checksum"));
  // In the zip's directory the checksum stands 30 bytes before the name. A zero there does not turn the check off.
  bytes.replace(bytes.rfind("archive/keel/settings") - 30, 4, 4, '\0');
  EXPECT_THAT(refusal(folder.write("x.pth", bytes)), says("keel/settings fails its checksum"));
}

TEST_F(Pth, ThatPyTorchWroteIsNotTakenForAnExport) {
  for (const char* name : {"zip2", "zip5", "stream2"}) EXPECT_FALSE(io::PthFile(made_by_torch(name)).is_by_keel());
}

}  // namespace
}  // namespace keel::test
