#include "io/event_file.h"

#include <bit>
#include <map>
#include <tuple>

#include "core/bytes.h"
#include "support/images.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

using Scalars = std::vector<std::tuple<std::int64_t, std::string, std::string>>;

/// A protobuf message's fields by number. A varint is given as its decimal text.
std::multimap<int, std::string> fields_of(std::string_view bytes) {
  const auto varint = [&] {
    std::int64_t number = 0;
    for (std::int64_t weight = 1, byte = 128; byte >= 128; weight *= 128) {
      byte = static_cast<unsigned char>(bytes.at(0));
      bytes.remove_prefix(1);
      number += weight * (byte % 128);
    }
    return number;
  };
  std::multimap<int, std::string> fields;
  while (!bytes.empty()) {
    const auto key = static_cast<int>(varint());
    if (key % 8 == 0) {
      fields.emplace(key / 8, std::to_string(varint()));
      continue;
    }
    const std::int64_t size = key % 8 == 2 ? varint() : std::map<int, int>{{1, 8}, {5, 4}}.at(key % 8);
    fields.emplace(key / 8, bytes.substr(0, size));
    bytes = bytes.substr(size);
  }
  return fields;
}

std::vector<fs::path> event_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const auto& entry : list_folder(folder)) {
    if (entry.path().filename().string().find("tfevents") != std::string::npos) files.push_back(entry.path());
  }
  return files;
}

/// All in the folder, with none dropped for a restart. As text, so that NaN equals NaN.
Scalars scalars_in(const fs::path& folder) {
  std::string bytes;
  for (const fs::path& file : event_files(folder)) bytes += contents(file);
  Scalars scalars;
  for (std::size_t at = 0; at < bytes.size(); at += 16 + little_endian(bytes, at, 4)) {
    const auto event = fields_of(std::string_view(bytes).substr(at + 12, little_endian(bytes, at, 4)));
    if (!event.contains(5)) continue;
    for (const auto& [number, value] : fields_of(event.find(5)->second)) {
      const auto fields = fields_of(value);
      const auto bits = static_cast<std::uint32_t>(little_endian(fields.find(2)->second, 0, 4));
      scalars.emplace_back(std::stoll(event.find(2)->second), fields.find(1)->second,
                           nlohmann::json(std::bit_cast<float>(bits)).dump());
    }
  }
  return scalars;
}

void expect_events_of_metrics(const io::RunFiles& run) {
  Scalars expected;
  for (const nlohmann::json& row : json_lines(contents(run.metrics()))) {
    for (const auto& [name, value] : row.items()) {
      if (name == "event" || name == "step" || name == "time") continue;
      expected.emplace_back(row.at("step"), row.at("event").get<std::string>() + "/" + name,
                            nlohmann::json(value.get<float>()).dump());
    }
  }
  ASSERT_FALSE(expected.empty());
  EXPECT_EQ(scalars_in(run.folder()), expected);
}

std::string loss_row(int step, const std::string& loss) {
  return R"({"event":"train","step":)" + std::to_string(step) + R"(,"loss":)" + loss + "}\n";
}

TEST(EventRecords, HaveTheBytesThatTensorBoardsOwnWriterGives) {
  EXPECT_EQ(io::crc32c("123456789"), 0xe3069283U);  // the check value of CRC-32C
  std::string hex;
  for (const unsigned char byte : io::opening_records(1.5) + io::scalars_record(2.5, 300, {{"a/b", 0.25F}})) {
    hex += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  }
  // From TensorBoard 2.22's RecordWriter and Event.
  EXPECT_EQ(hex,
            "1800000000000000a37f4b2209000000000000f83f1a0d627261696e2e4576656e743a322a28646c0d000000000000003c37"
            "b83409000000000000f83f3a020801b718825c1a00000000000000129bd82d09000000000000044010ac022a0c0a0a0a0361"
            "2f62150000803ed8892de9");
}

TEST(EventFile, CompletesAFileThatWasCutAtAnyByte) {
  const TempFolder folder;
  const std::string rows = loss_row(1, "2.5") + loss_row(200, "null");
  io::EventFile(folder.path(), {}).append(rows);
  EXPECT_EQ(scalars_in(folder.path()), (Scalars{{1, "train/loss", "2.5"}, {200, "train/loss", "null"}}));
  const fs::path file = event_files(folder.path()).at(0);
  const std::string whole = contents(file);
  for (std::size_t size = 0; size <= whole.size(); ++size) {
    fs::resize_file(file, size);
    const io::EventFile again(folder.path(), rows);
    ASSERT_EQ(contents(file), whole);
  }
  EXPECT_EQ(event_files(folder.path()).size(), 1U);
}

TEST(EventFile, DropsRowsByBeginningALaterFileAndLeavesOthersFilesAlone) {
  const TempFolder folder;
  const fs::path future = folder.write("events.out.tfevents.4000000000.keel", "");
  io::EventFile(folder.path(), loss_row(1, "3")).append(loss_row(2, "2"));
  io::EventFile(folder.path(), loss_row(1, "3")).append(loss_row(2, "1"));
  EXPECT_EQ(event_files(folder.path()), (std::vector{future, folder / "events.out.tfevents.4000000001.keel"}));
  EXPECT_EQ(scalars_in(folder.path()), (Scalars{{1, "train/loss", "3.0"}, {2, "train/loss", "1.0"}}));

  const fs::path foreign = folder.write("events.out.tfevents.1000000000.host", "kept");
  const io::EventFile anew(folder.path(), {});
  EXPECT_EQ(contents(foreign), "kept");
}

using EventsOfRun = Workspace;

TEST_F(EventsOfRun, EqualItsMetricsAfterAStopAndAfterStepsBeyondTheLastCheckpoint) {
  train("run", {"train.stop_after=4"});
  train("run", {"train.stop_after=13"});
  expect_events_of_metrics(run("run"));
  EXPECT_EQ(event_files(folder / "run").size(), 1U);

  fs::remove(run("run").checkpoint(13));
  train("run");
  expect_events_of_metrics(run("run"));
  EXPECT_EQ(event_files(folder / "run").size(), 2U);
}

TEST_F(EventsOfRun, IncludeTheStepsOfAReleaseThatWroteNone) {
  skip_without_opencv();  // its images are PGM files
  fs::copy(source_file("tests/fixtures/format1"), folder / "old", fs::copy_options::recursive);
  succeed({"train", "old/run/config.yaml"});
  expect_events_of_metrics(run("old/run"));
}

}  // namespace
}  // namespace keel::test
