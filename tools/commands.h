// Each command parses nothing but its own arguments, calls the library and prints. It returns the exit status.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.h"
#include "new_vrwkv/translation.h"

namespace keel::tools {

struct Arguments {
  /// The whole command line, from the program's name on.
  std::vector<std::string> command;
  /// All that is not a flag, in order.
  std::vector<std::string> words;
  bool json = false;
  bool best = false;
  bool ema = false;
  bool allow_changes = false;
  bool keys = false;
  bool knn = false;
  bool linear = false;
  bool by_order = false;
  bool logits = false;
  bool no_pictures = false;
  bool profile = false;
  std::string trace = "trace.json";
  std::int64_t top = 5;
  std::optional<double> threshold;
  std::optional<int> repeats;
  std::string out;
  std::optional<std::string> library;
  std::string image;
  /// The --out of eval and predict, which may be left out.
  std::optional<std::string> table;
  std::optional<std::string> per_class;
  std::optional<std::string> confusion;
  std::optional<std::int64_t> shorter_side;
  int quality = 90;
  new_vrwkv::Flags flags;

  /// A word with an equals sign is an override, unless a file has that name.
  [[nodiscard]] std::vector<std::string> overrides() const;

  /// For `[CONFIG] [KEY=VALUE...]`, where a run folder stands for its config.
  [[nodiscard]] config::Config config() const;
  [[nodiscard]] new_vrwkv::Translation translation() const;
  /// The operands, of which there must be from `fewest` to `most`. `usage` shows the command's form.
  [[nodiscard]] std::vector<std::string> operands(std::size_t fewest, std::size_t most, std::string_view usage) const;
};

/// Writes a result to standard output.
void print(std::string_view text);

int train(const Arguments& arguments);
int distill(const Arguments& arguments);
int compare(const Arguments& arguments);
int eval(const Arguments& arguments);
int predict(const Arguments& arguments);
int embed(const Arguments& arguments);
int export_weights(const Arguments& arguments);
int write_report(const Arguments& arguments);
int show_config(const Arguments& arguments);
int plan(const Arguments& arguments);
int doctor(const Arguments& arguments);
int data_check(const Arguments& arguments);
int data_pack(const Arguments& arguments);
int data_preview(const Arguments& arguments);
int bench_loader(const Arguments& arguments);
int bench_wkv(const Arguments& arguments);
int bench_fused(const Arguments& arguments);
int bench_step(const Arguments& arguments);

}  // namespace keel::tools
