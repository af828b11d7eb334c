#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "config/stored.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "io/pth/pth.h"
#include "io/run_files.h"
#include "models/registry.h"
#include "runtime/model_setup.h"
#include "tools/commands.h"
#include "tools/output_file.h"
#include "weights/export/model_export.h"
#include "weights/model_folder.h"
#include "weights/pretrained.h"

namespace keel::tools {
namespace {

bool is_safetensors(const fs::path& out) { return lowercase(out.extension().string()) == ".safetensors"; }

/// Whether --out is a model folder and not a file. Throws InputError if it is neither.
bool names_a_folder(const Arguments& arguments) {
  const fs::path out = arguments.out;
  const std::string kind = lowercase(out.extension().string());
  if (is_safetensors(out) || kind == ".pth" || kind == ".pt" || kind == ".bin") {
    if (!arguments.library) return false;
    throw InputError(fmt::format("--for is for a model folder, and --out is the file {}.", out.string()),
                     "Leave out --for, or give --out the name of a folder.");
  }
  if (!out.empty() && (kind.empty() || is_folder(out))) return true;
  throw InputError(fmt::format("--out is {}, whose ending names no format.", excerpt(out.string())),
                   "Give a name that ends in .safetensors or .pth, or in / for a model folder.");
}

void check_export_file(const fs::path& out) {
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

Settings exported_settings(const weights::Pretrained& pretrained, const config::Config& config) {
  Settings settings = config.settings();
  settings.model.classes = pretrained.classes();
  return settings;
}

/// Python that loads an exported file. keel-torch has the built-in backbones alone.
std::string lines_for_file(const fs::path& out, const ModelSettings& model) {
  const std::string path = weights::python_literal(out);
  if (weights::is_built_in(model.arch)) return fmt::format("import keel_torch\nmodel = keel_torch.load({})\n", path);
  return is_safetensors(out)
             ? fmt::format("import safetensors.torch\nstate_dict = safetensors.torch.load_file({})\n", path)
             : fmt::format("import torch\nstate_dict = torch.load({}, weights_only=True)\n", path);
}

struct Written {
  NamedTensors tensors;
  std::string loading_lines;
};

Written export_file(const fs::path& out, const weights::Pretrained& pretrained, const config::Config& config) {
  const Weights& weights = pretrained.weights();
  const auto is_typed = [&](const std::string& key) {
    return key.starts_with("model.") && config.origin(key) != nullptr;
  };
  const bool is_changed = std::ranges::any_of(config::keys_of_weights(), is_typed);
  const NamedTensors tensors = is_changed ? as_configured(pretrained, config) : weights.tensors;
  const Settings settings = exported_settings(pretrained, config);
  const auto write = is_safetensors(out) ? io::write_keel_file : io::write_pth;
  write(out, tensors,
        {.settings = config::to_stored(settings, config::keys_of_weights()),
         .class_names = weights.class_names,
         .trained_on = weights.trained_on});
  return {tensors, lines_for_file(out, settings.model)};
}

Written export_folder(const Arguments& arguments, const weights::Pretrained& pretrained, const config::Config& config) {
  const Weights& weights = pretrained.weights();
  if (const std::string& arch = config.settings().model.arch; arch != "vit") {
    throw InputError(fmt::format("--out names a model folder, which can only hold a ViT, and {} is a {}.",
                                 weights.file.string(), arch),
                     "Give a name that ends in .safetensors or .pth. The package keel-torch loads such a file.");
  }
  const weights::VitToExport vit{.tensors = as_configured(pretrained, config),
                                 .settings = exported_settings(pretrained, config),
                                 .class_names = weights.class_names,
                                 .trained_on = weights.trained_on};
  const auto exported = arguments.library == "transformers" ? weights::to_transformers(vit) : weights::to_timm(vit);
  weights::write_model_folder(arguments.out, exported, vit);
  for (const std::string& difference : exported.differences) log::warn("{}", difference);
  return {exported.tensors,
          fmt::format("folder = {}\n{}", weights::python_literal(arguments.out), exported.loading_lines)};
}

}  // namespace

int export_weights(const Arguments& arguments) {
  const std::string source = arguments.operands(1, 1, "WEIGHTS --out FILE").front();
  const fs::path out = arguments.out;
  config::Config config({}, arguments.overrides());
  const bool is_model_folder = names_a_folder(arguments);
  is_model_folder ? weights::check_export_folder(out) : check_export_file(out);
  const weights::Pretrained pretrained(read_weights(source, {.best = arguments.best, .ema = arguments.ema}));
  if (!is_model_folder) {
    refuse_to_replace_source(out, pretrained.weights().file);
    check_writable(out);
  }
  pretrained.fill_settings(config);
  if (const auto classes = pretrained.classes()) config.resolve_classes(*classes);
  const auto [tensors, lines] =
      is_model_folder ? export_folder(arguments, pretrained, config) : export_file(out, pretrained, config);

  std::int64_t parameters = 0;
  for (const auto& item : tensors) parameters += item.second.numel();
  const std::string file = pretrained.weights().file.string();
  const Json row{{"out", out.string()},
                 {"source", file},
                 {"tensors", tensors.size()},
                 {"parameters", parameters},
                 {"python", lines}};
  print(arguments.json
            ? to_line(row) + "\n"
            : fmt::format("{}: {}, {}, from {}\n\n{}", printable(out.string()), count_of(std::ssize(tensors), "tensor"),
                          count_of(parameters, "parameter"), printable(file), lines));
  return 0;
}

}  // namespace keel::tools
