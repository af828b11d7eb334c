// A working folder with a small data set and a config, in which tests run the program as a user would.
#pragma once

#include "io/run_files.h"
#include "support/program.h"

namespace keel::test {

/// An empty folder, for a fixture to fill.
class Workbench : public testing::Test {
 protected:
  // NOLINTBEGIN(modernize-use-nodiscard): a test may want only the effect
  Exit keel(const Words& arguments) const { return Process(arguments, surroundings).wait(); }
  /// Fails the test unless the status is 0.
  Exit succeed(const Words& arguments) const;
  Exit train(const std::string& output, const Words& more = {}) const { return succeed(training(output) + more); }
  // NOLINTEND(modernize-use-nodiscard)
  static Words training(const std::string& output) { return {"train", "small.yaml", "output=" + output}; }

  [[nodiscard]] io::RunFiles run(const std::string& output) const { return io::RunFiles(folder / output); }
  /// The rows of metrics.jsonl with that event, without their speeds.
  [[nodiscard]] std::vector<nlohmann::json> rows(const std::string& output, const std::string& event) const;
  /// The same bits in weights, optimiser and moving average, and the same metrics.
  void expect_same_run(const std::string& output, const std::string& other) const;

  TempFolder folder;
  Surroundings surroundings{.folder = folder.path()};
};

/// data/ has the classes a, b and c, with 42 training and 9 validation images. small.yaml trains a VRWKV7 with
/// augmentation and drop path for two epochs of ten updates, and logs each.
class Workspace : public Workbench {
 protected:
  Workspace();
};

}  // namespace keel::test
