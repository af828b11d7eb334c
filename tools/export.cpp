#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "config/stored.h"
#include "core/json.h"
#include "core/text.h"
#include "io/pth/pth.h"
#include "io/run_files.h"
#include "models/registry.h"
#include "runtime/model_setup.h"
#include "tools/commands.h"
#include "tools/output_file.h"
#include "weights/model_folder.h"
#include "weights/pretrained.h"

namespace keel::tools {
namespace {

void check_export_file(const fs::path& out) {
  const std::string kind = lowercase(out.extension().string());
  if (kind != ".safetensors" && kind != ".pth" && kind != ".pt" && kind != ".bin") {
    throw InputError(fmt::format("--out is {}, whose ending names no format.", excerpt(out.string())),
                     "Give a name that ends in .safetensors or .pth.");
  }
  std::error_code ignored;
  const fs::path folder = fs::canonical(fs::absolute(out).parent_path(), ignored);
  if (!is_folder(folder) || is_folder(out)) {
    throw InputError(fmt::format("--out is {}, {}.", out.string(),
                                 is_folder(out) ? "which is a folder" : "but that folder does not exist"),
                     "Give the name of a file in an existing folder.");
  }
  const io::RunFiles here(folder), above(folder.parent_path());
  if ((here.exist() && out.filename() == here.model().filename()) || (above.exist() && folder == above.checkpoints())) {
    throw InputError(fmt::format("--out is {}, a place that a run keeps for its own files.", out.string()),
                     "Give --out another name, outside the run's checkpoints.");
  }
}

void refuse_to_replace_source(const fs::path& out, const fs::path& source) {
  std::vector<fs::path> files{source};
  if (source.extension() == ".json") {
    for (const auto& shard : weights::read_shard_index(source)) files.push_back(source.parent_path() / shard.first);
  }
  const fs::path temporary = out.string() + std::string(AtomicFile::kSuffix);
  for (const fs::path& file : files) {
    std::error_code ignored;
    if (!fs::equivalent(out, file, ignored) && !fs::equivalent(temporary, file, ignored)) continue;
    throw InputError(fmt::format("--out would replace {}, from which the weights come.", file.string()),
                     "Give --out another name.");
  }
}

/// Settings that were typed must fit the weights, and may resize their position embeddings.
NamedTensors as_configured(const weights::Pretrained& pretrained, const config::Config& config) {
  runtime::check_model(config);
  const std::shared_ptr<Backbone> model = create_backbone(config.settings().model, config.settings().train.seed);
  pretrained.load_into(*model,
                       pretrained.classes() ? weights::Pretrained::Head::kLoad : weights::Pretrained::Head::kKeepNew);
  NamedTensors tensors = models::parameters_of(*model);
  if (!pretrained.classes()) {
    std::erase_if(tensors, [&](const auto& item) { return item.first.starts_with(model->head_prefix()); });
  }
  return tensors;
}

}  // namespace

int export_weights(const Arguments& arguments) {
  const std::string source = arguments.operands(1, 1, "WEIGHTS --out FILE").front();
  const fs::path out = arguments.out;
  config::Config config({}, arguments.overrides());
  check_export_file(out);
  const weights::Pretrained pretrained(read_weights(source, {.best = arguments.best, .ema = arguments.ema}));
  const Weights& weights = pretrained.weights();
  refuse_to_replace_source(out, weights.file);
  check_writable(out);
  pretrained.fill_settings(config);
  if (const auto classes = pretrained.classes()) config.resolve_classes(*classes);

  const auto is_typed = [&](const std::string& key) {
    return key.starts_with("model.") && config.origin(key) != nullptr;
  };
  const bool is_changed = std::ranges::any_of(config::keys_of_weights(), is_typed);
  const NamedTensors tensors = is_changed ? as_configured(pretrained, config) : weights.tensors;
  Settings settings = config.settings();
  settings.model.classes = pretrained.classes();
  const auto write = lowercase(out.extension().string()) == ".safetensors" ? io::write_archive : io::write_pth;
  write(out, tensors,
        {.settings = config::to_stored(settings, config::keys_of_weights()),
         .class_names = weights.class_names,
         .trained_on = weights.trained_on});

  std::int64_t parameters = 0;
  for (const auto& item : tensors) parameters += item.second.numel();
  const Json row{{"out", out.string()},
                 {"source", weights.file.string()},
                 {"tensors", tensors.size()},
                 {"parameters", parameters}};
  print(arguments.json
            ? to_line(row) + "\n"
            : fmt::format("{}: {}, {}, from {}\n", printable(out.string()), count_of(std::ssize(tensors), "tensor"),
                          count_of(parameters, "parameter"), printable(weights.file.string())));
  return 0;
}

}  // namespace keel::tools
