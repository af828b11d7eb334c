#include "data/sources/hub_data.h"

#include "config/value.h"
#include "data/sources/parquet/parquet_splits.h"
#include "hub/data_set.h"

namespace keel::data {
namespace {

std::vector<std::string> wanted_hub_files(const hub::FileSizes& sizes, const hub::HubName& name,
                                          const LayoutOptions& options, bool only_scores) {
  std::vector<std::string> all, parquet;
  double parquet_bytes = 0, image_bytes = 0;
  for (const auto& [path, bytes] : sizes) {
    if (is_junk(path)) continue;
    all.push_back(path);
    if (has_parquet_extension(path)) {
      parquet.push_back(path);
      parquet_bytes += static_cast<double>(bytes);
    } else if (has_image_extension(path) || has_archive_extension(path) || path.find("-ubyte") != std::string::npos) {
      image_bytes += static_cast<double>(bytes);
    }
  }
  if (parquet_bytes + image_bytes == 0) {
    throw InputError(name.text + " has no Parquet files, images or archives.",
                     "If it is made by a script, try the hub's conversion: data.root=hf:" + name.repository +
                         "@refs/convert/parquet");
  }
  // Parquet files that are much smaller than the images are only tables about them.
  if (4 * parquet_bytes < image_bytes || (image_bytes > 0 && options.data.layout != "auto")) return all;
  const ParquetSplits splits = choose_parquet_splits(parquet, name.text, options);
  std::vector<std::string> wanted;
  for (const char* note : {"README.md", "classes.txt"}) {
    if (sizes.contains(note)) wanted.emplace_back(note);
  }
  wanted.insert(wanted.end(), splits.validation.begin(), splits.validation.end());
  const bool needs_training = !only_scores || splits.validation.empty() || options.data.train_split == kWholeRoot;
  if (needs_training) wanted.insert(wanted.end(), splits.train.begin(), splits.train.end());
  return wanted;
}

}  // namespace

fs::path local_root(const fs::path& root, const LayoutOptions& options, bool only_scores) {
  if (!config::is_hub_name(root.native())) return root;
  const hub::HubName data_set(root.native(), hub::RepositoryKind::kDataSet);
  return hub::fetch_data_set(data_set, hub::hub_settings_from_environment(), [&](const hub::FileSizes& sizes) {
    return wanted_hub_files(sizes, data_set, options, only_scores);
  });
}

}  // namespace keel::data
