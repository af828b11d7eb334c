// keel data check and keel data pack
#include "core/failure.h"
#include "core/json.h"
#include "core/log.h"
#include "core/system/signals.h"
#include "core/text.h"
#include "data/commands/commands.h"
#include "tools/commands.h"

namespace keel::tools {

int data_check(const Arguments& arguments) {
  const data::CheckReport report = data::check_data(arguments.config());
  print(arguments.json ? to_line(report.fields) + "\n" : report.text());
  if (report.signal == 0) return report.fields.at("problems").empty() ? 0 : kFailed;
  log::info("stopped by {} after {}", signal_name(report.signal), count_of(report.fields.at("checked"), "image"));
  return kStopped + report.signal;
}

int data_pack(const Arguments& arguments) {
  if (arguments.out.empty()) throw InputError("--out is missing.", "Add --out FOLDER, a new folder for the shards.");
  const auto [manifest, damaged, signal] =
      data::pack_data(arguments.config(),
                      {.folder = arguments.out, .shorter_side = arguments.shorter_side, .quality = arguments.quality});
  if (signal != 0) {
    log::info("stopped by {}: the unfinished shards are removed", signal_name(signal));
    return kStopped + signal;
  }
  std::int64_t bytes = 0;
  const auto tally = [&](const std::vector<data::Manifest::Shard>& shards) {
    std::int64_t images = 0;
    for (const data::Manifest::Shard& shard : shards) {
      images += shard.images;
      bytes += shard.bytes;
    }
    return images;
  };
  const std::int64_t train = tally(manifest.train);
  const std::int64_t validation = tally(manifest.validation);
  const std::int64_t shards = std::ssize(manifest.train) + std::ssize(manifest.validation);
  const Json row{{"out", arguments.out},  {"classes", manifest.class_names.size()},
                 {"train_images", train}, {"val_images", validation},
                 {"damaged", damaged},    {"shards", shards},
                 {"bytes", bytes}};
  print(arguments.json ? to_line(row) + "\n"
                       : fmt::format("packed {} and {} into {} of {} in {}{}\n", count_of(train, "training image"),
                                     count_of(validation, "validation image"), count_of(shards, "shard"),
                                     format_bytes(static_cast<double>(bytes)), printable(arguments.out),
                                     damaged == 0 ? "" : "; left out " + count_of(damaged, "damaged image")));
  return 0;
}

}  // namespace keel::tools
