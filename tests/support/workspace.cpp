#include "support/workspace.h"

#include "support/images.h"
#include "support/tensors.h"

namespace keel::test {

Workspace::Workspace() {
  write_classes(folder, "data/train", {"a", "b", "c"}, 14);
  write_classes(folder, "data/val", {"a", "b", "c"}, 3);
  folder.write("small.yaml",
               "model: {image_size: 36, patch_size: 12, width: 32, depth: 2, drop_path: 0.3}\n"
               "data: {root: data}\n"
               "optimizer: {lr: 2e-3, lr_reference_batch: null}\n"
               "schedule: {warmup_epochs: 0.3}\n"
               "train: {epochs: 2, batch_size: 4, log_every: 1}\n"
               "launch: {threads: 1}\n");
}

Exit Workbench::succeed(const Words& arguments) const {
  Exit exit = keel(arguments);
  EXPECT_EQ(exit.status, 0) << testing::PrintToString(arguments) << "\n" << exit;
  return exit;
}

std::vector<nlohmann::json> Workbench::rows(const std::string& output, const std::string& event) const {
  std::vector<nlohmann::json> found = json_lines(contents(run(output).metrics()));
  std::erase_if(found, [&](const nlohmann::json& row) { return row.at("event") != event; });
  for (nlohmann::json& row : found) {
    for (const char* field : {"images_per_s", "peak_resident_bytes", "time"}) row.erase(field);
  }
  return found;
}

void Workbench::expect_same_run(const std::string& output, const std::string& other) const {
  EXPECT_TRUE(contents(run(output).model()) == contents(run(other).model()));
  EXPECT_TRUE(
      same_bits(read_tensors(run(output).list_checkpoints().at(0)), read_tensors(run(other).list_checkpoints().at(0))));
  EXPECT_EQ(rows(output, "train"), rows(other, "train"));
  EXPECT_EQ(rows(output, "eval"), rows(other, "eval"));
}

}  // namespace keel::test
