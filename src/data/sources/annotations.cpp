#include "data/sources/annotations.h"

#include <algorithm>
#include <unordered_set>

#include "core/text.h"
#include "data/sources/names.h"

namespace keel::data {
namespace {

bool lies_beside_images(const Folder& top, std::string_view path) {
  const auto is_images = [](const auto& child) { return lowercase(child.first) == "images"; };
  const Folder* folder = &top;
  for (std::size_t end = 0; (end = path.find('/')) != std::string_view::npos; path.remove_prefix(end + 1)) {
    const std::string_view name = path.substr(0, end);
    if (is_annotation_name(name) && std::ranges::any_of(folder->children, is_images)) return true;
    folder = &folder->children.at(name);
  }
  return false;
}

/// The path, without an extension, of the image that this one would be the mask of. Empty if it is named like none.
std::string masked_image(std::string_view path) {
  const std::string_view stem = without_extension(path);
  const std::string_view name = base_name(stem);
  const std::string_view folder = without_slash(stem.substr(0, stem.size() - name.size()));
  const std::size_t mark = name.rfind("_mask");
  if (mark != std::string_view::npos && name.find_first_not_of("_0123456789", mark + 5) == std::string_view::npos) {
    return std::string(stem.substr(0, stem.size() - name.size() + mark));
  }
  if (!is_annotation_name(base_name(folder))) return {};
  return std::string(folder.substr(0, folder.rfind('/') + 1)).append(name);
}

}  // namespace

std::int64_t remove_annotations(Selection& all) {
  const Folder tree = all.tree();
  std::unordered_set<std::string_view> stems;
  std::vector<ListedFile> kept;
  for (const ListedFile image : all.images) {
    const std::string masked = masked_image(all.name(image));
    if (!masked.empty() && stems.empty()) {
      for (const ListedFile other : all.images) stems.insert(without_extension(all.name(other)));
    }
    if (!stems.contains(masked) && !lies_beside_images(tree, all.name(image))) kept.push_back(image);
  }
  std::swap(all.images, kept);
  return std::ssize(kept) - std::ssize(all.images);
}

}  // namespace keel::data
