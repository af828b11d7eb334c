#include "data/sources/file_list.h"

#include <spdlog/fmt/fmt.h>

#include <iterator>

namespace keel::data {

const Folder* Folder::find(std::string_view below) const {
  const Folder* folder = this;
  for (std::size_t end = 0; (end = below.find('/')) != std::string_view::npos; below.remove_prefix(end + 1)) {
    const auto child = folder->children.find(below.substr(0, end));
    if (child == folder->children.end()) return nullptr;
    folder = &child->second;
  }
  return folder;
}

const Folder& Folder::below_wrappers(const std::function<bool(const Folder&, const Folder&)>& enters) const {
  const Folder* outer = this;
  while (outer->children.size() == 1) {
    const Folder& inner = outer->children.begin()->second;
    if (inner.all <= outer->own || !enters(*outer, inner)) break;
    outer = &inner;
  }
  return *outer;
}

FileSubset FileSubset::all_of(const FileList& list) {
  FileSubset all{&list};
  for (const FileList::Entry& entry : list.entries) {
    if (entry.location.is_file()) {
      const bool is_skipped = list.skips_later_formats && is_later_format(list.name(entry));
      (has_image_extension(list.name(entry)) && !is_skipped ? all.images : all.others).push_back(&entry);
    } else {
      all.dead_links.push_back(&entry);
    }
  }
  return all;
}

FileSubset FileSubset::within(std::string_view folder) const {
  const auto is_inside = [&](FileRef file) { return name(file).starts_with(folder); };
  FileSubset inner = only(is_inside);
  inner.prefix += folder;
  std::ranges::copy_if(others, std::back_inserter(inner.others), is_inside);
  return inner;
}

FileSubset FileSubset::only(const std::function<bool(FileRef)>& keeps) const {
  FileSubset some{list, prefix};
  std::ranges::copy_if(images, std::back_inserter(some.images), keeps);
  std::ranges::copy_if(dead_links, std::back_inserter(some.dead_links), keeps);
  return some;
}

FileSubset FileSubset::unwrapped() const {
  const auto wraps = [](const Folder& outer, const Folder& inner) { return outer.own == 0 && !inner.children.empty(); };
  return is_archived() ? within(tree().below_wrappers(wraps).path) : *this;
}

std::string FileSubset::place() const {
  const std::string folder = list->root + prefix;
  if (!is_archived()) return std::string(without_slash(folder));
  const std::size_t archive = images.front()->location.archive;
  const std::string& path = list->archives.paths[archive];
  const std::size_t above = list->archives.folder_bytes[archive];
  return folder.size() <= above ? path : member_path(path, without_slash(folder).substr(above));
}

Folder FileSubset::tree() const {
  Folder top;
  // Most images follow one of the same folder, so the folders above the last image are kept.
  std::vector<Folder*> chain{&top};
  for (const FileRef image : images) {
    if (const std::string_view path = folder_part(name(image)); path != chain.back()->path) {
      chain = {&top};
      for (std::size_t at = 0, end = 0; (end = path.find('/', at)) != std::string_view::npos; at = end + 1) {
        chain.push_back(&chain.back()->children[path.substr(at, end - at)]);
        chain.back()->path = path.substr(0, end + 1);
      }
    }
    for (Folder* above : chain) ++above->all;
    ++chain.back()->own;
  }
  return top;
}

void FileSubset::sort() {
  if (list->archives.paths.empty()) return;  // the walk has listed them in that order
  const auto rank = [](char c) { return c == '/' ? 0 : static_cast<unsigned char>(c); };
  const auto comes_before = [&](std::string_view a, std::string_view b) {
    const auto [left, right] = std::ranges::mismatch(a, b);
    return right != b.end() && (left == a.end() || rank(*left) < rank(*right));
  };
  std::ranges::reverse(images);
  std::stable_sort(images.begin(), images.end(), [&](FileRef a, FileRef b) { return comes_before(name(a), name(b)); });
  const auto same_name = [&](FileRef a, FileRef b) { return name(a) == name(b); };
  const auto clash = std::ranges::adjacent_find(
      images, [&](FileRef a, FileRef b) { return a->location.archive != b->location.archive && same_name(a, b); });
  if (clash != images.end()) {
    throw InputError(fmt::format("{} and {} have the same name, so one may be a copy of the other.",
                                 list->path(**std::next(clash)), list->path(**clash)),
                     "Move one of the archives away, or unpack both and give the images names of their own.");
  }
  images.erase(std::unique(images.begin(), images.end(), same_name), images.end());
}

}  // namespace keel::data
