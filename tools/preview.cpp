// keel data preview
#include <spdlog/fmt/fmt.h>

#include "core/files.h"
#include "core/json.h"
#include "core/text.h"
#include "data/codecs/codecs.h"
#include "data/commands/commands.h"
#include "tools/commands.h"
#include "tools/output_file.h"
#include "weights/pretrained.h"

namespace keel::tools {
namespace {

void check_preview_file(const fs::path& out, const fs::path& image) {
  if (lowercase(out.extension().string()) != ".png") {
    throw InputError(fmt::format("--out is {}, but a preview is a PNG file.", excerpt(out.string())),
                     "Give a name that ends in .png, as in --out preview.png.");
  }
  if (!is_folder(fs::absolute(out).parent_path()) || is_folder(out)) {
    throw InputError(fmt::format("--out is {}, {}.", out.string(),
                                 is_folder(out) ? "which is a folder" : "but that folder does not exist"),
                     "Give the name of a file in an existing folder.");
  }
  if (std::error_code ignored; fs::equivalent(out, image, ignored)) {
    throw InputError(fmt::format("--out and --image are both {}, which would be lost.", out.string()),
                     "Give --out another name.");
  }
  check_writable(out);
}

std::string list_tiles(const data::Preview& preview) {
  std::string text;
  for (std::int64_t i = 0; i < std::ssize(preview.tiles); ++i) {
    const Json& tile = preview.tiles[i];
    const double share = tile.at("partner_share");
    const auto name = [&](const char* key) { return printable(tile.at(key).get<std::string>()); };
    text +=
        fmt::format("row {}, column {}: {}{}\n", (i / preview.columns) + 1, (i % preview.columns) + 1, name("label"),
                    share > 0 ? fmt::format(", with {:.0f}% of {}", 100 * share, name("partner")) : "");
  }
  return text;
}

}  // namespace

int data_preview(const Arguments& arguments) {
  config::Config config = arguments.config();
  check_preview_file(arguments.out, arguments.image);
  const std::optional<weights::Pretrained> pretrained = weights::read_initial_weights(config);
  const Weights* weights = pretrained ? &pretrained->weights() : nullptr;
  const data::Preview preview = arguments.image.empty() ? data::preview_training(config, weights)
                                                        : data::preview_evaluation(arguments.image, config, weights);
  write_file(arguments.out, data::encode_png(preview.image));

  const auto [height, width] = preview.image.size;
  const Json row{{"out", arguments.out}, {"width", width}, {"height", height}, {"tiles", preview.tiles}};
  print(arguments.json
            ? to_line(row) + "\n"
            : fmt::format("{}{}: {} x {} pixels\n", list_tiles(preview), printable(arguments.out), width, height));
  return 0;
}

}  // namespace keel::tools
