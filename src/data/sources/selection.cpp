#include "data/sources/selection.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <iterator>

#include "data/sources/names.h"

namespace keel::data {

const Folder* Folder::find(std::string_view path) const {
  const Folder* folder = this;
  for (std::size_t end = 0; (end = path.find('/')) != std::string_view::npos; path.remove_prefix(end + 1)) {
    const auto child = folder->children.find(path.substr(0, end));
    if (child == folder->children.end()) return nullptr;
    folder = &child->second;
  }
  return folder;
}

Selection::Selection(const Listing& all) : listing(&all) {
  for (const Listing::Entry& entry : all.entries) {
    if (entry.member.storage == Member::Storage::kNoFile) {
      dead_links.push_back(&entry);
    } else {
      (has_image_extension(all.name(entry)) ? images : others).push_back(&entry);
    }
  }
}

Selection Selection::within(std::string_view folder) const {
  Selection inner(listing, prefix + std::string(folder));
  const auto is_inside = [&](ListedFile entry) { return name(entry).starts_with(folder); };
  std::ranges::copy_if(images, std::back_inserter(inner.images), is_inside);
  std::ranges::copy_if(dead_links, std::back_inserter(inner.dead_links), is_inside);
  std::ranges::copy_if(others, std::back_inserter(inner.others), is_inside);
  return inner;
}

Selection Selection::only(const std::function<bool(ListedFile)>& keeps) const {
  Selection some(listing, prefix);
  std::ranges::copy_if(images, std::back_inserter(some.images), keeps);
  std::ranges::copy_if(dead_links, std::back_inserter(some.dead_links), keeps);
  return some;
}

std::string Selection::place() const {
  const std::string folder = listing->folder + prefix;
  if (!is_archived()) return std::string(without_slash(folder));
  const std::size_t archive = images.front()->member.archive;
  const std::string& path = listing->archives.paths[archive];
  const std::size_t above = listing->archives.folder_bytes[archive];
  return folder.size() <= above ? path : member_path(path, without_slash(folder).substr(above));
}

Folder Selection::tree() const {
  Folder top;
  // Most images follow one of the same folder.
  std::vector<Folder*> chain{&top};
  std::string_view last;
  for (const ListedFile entry : images) {
    std::string_view folder = name(entry).substr(0, name(entry).rfind('/') + 1);
    if (folder != last) {
      last = folder;
      chain = {&top};
      for (std::size_t end = 0; (end = folder.find('/')) != std::string_view::npos; folder.remove_prefix(end + 1)) {
        chain.push_back(&chain.back()->children[folder.substr(0, end)]);
      }
    }
    for (Folder* above : chain) ++above->all;
    ++chain.back()->own;
  }
  return top;
}

bool Selection::has_own_labels() const {
  return std::ranges::any_of(images, [](ListedFile entry) { return entry->label >= 0; });
}

void Selection::sort() {
  if (listing->archives.paths.empty()) return;  // a walk has listed them
  const auto rank = [](char c) { return c == '/' ? 0 : static_cast<unsigned char>(c); };
  const auto comes_before = [&](std::string_view a, std::string_view b) {
    const auto [left, right] = std::ranges::mismatch(a, b);
    return right != b.end() && (left == a.end() || rank(*left) < rank(*right));
  };
  std::ranges::reverse(images);
  std::stable_sort(images.begin(), images.end(),
                   [&](ListedFile a, ListedFile b) { return comes_before(name(a), name(b)); });
  const auto same_name = [&](ListedFile a, ListedFile b) { return name(a) == name(b); };
  const auto clash = std::ranges::adjacent_find(
      images, [&](ListedFile a, ListedFile b) { return a->member.archive != b->member.archive && same_name(a, b); });
  if (clash != images.end()) {
    throw InputError(fmt::format("{} and {} have the same name, so one may be a copy of the other.",
                                 listing->path(**std::next(clash)), listing->path(**clash)),
                     "Move one of the archives away, or unpack both and give the images names of their own.");
  }
  images.erase(std::unique(images.begin(), images.end(), same_name), images.end());
}

}  // namespace keel::data
