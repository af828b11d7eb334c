#include "data/sources/labels/labelling.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <unordered_set>

#include "core/files.h"
#include "core/random.h"
#include "core/text.h"
#include "data/sources/labels/class_table.h"
#include "data/sources/labels/json_list.h"
#include "data/sources/names.h"

namespace keel::data {
namespace {

Index start_index(const Selection& images, std::string labelling) {
  const Listing& listing = *images.listing;
  Index index{.prefix = listing.folder + images.prefix,
              .archives = listing.archives,
              .place = images.place(),
              .labelling = std::move(labelling)};
  for (const ListedFile entry : images.dead_links) index.dead_links.push_back(listing.path(*entry));
  return index;
}

void add_member(Index& index, ListedFile entry) {
  if (!index.archives.paths.empty()) index.members.push_back(entry->member);
}

}  // namespace

// Stored runs resume by this order and this fingerprint.
Index label_by_folders(const Selection& images, const ClassFolders& folders, const std::vector<std::string>& empty) {
  Index index = start_index(folders.top, "their folders");
  std::vector<std::string> names = folders.classes();
  names.insert(names.end(), empty.begin(), empty.end());
  std::ranges::sort(names);
  std::map<std::string, std::int32_t> by_form;
  std::map<std::string_view, std::int32_t> labels;
  for (const std::string& name : names) {
    const auto [known, is_new] = by_form.emplace(composed(name), static_cast<std::int32_t>(by_form.size()));
    labels[name] = known->second;
    if (is_new) index.class_names.push_back(printable(name));
    index.fingerprint = hash_text(index.fingerprint, name);
  }
  for (const ListedFile entry : images.images) {
    const std::string_view name = folders.class_of(entry);
    if (name.empty()) {
      index.skip(images.listing->path(*entry));
      continue;
    }
    index.add(folders.top.name(entry), labels.at(name));
    add_member(index, entry);
    index.fingerprint = hash_text(index.fingerprint, folders.top.name(entry));
  }
  for (const ListedFile entry : folders.top.others) index.skip(images.listing->path(*entry));
  index.warn_of_skipped("not an image by its name, outside the class folders, or a loop");
  return index;
}

Index label_by_samples(const Selection& images) {
  Index index = start_index(images, "their .cls members");
  ClassTable classes;
  for (const ListedFile entry : images.images) {
    if (entry->label < 0) {
      index.skip(images.listing->path(*entry));
      continue;
    }
    classes.add(index, images.name(entry), std::to_string(entry->label));
    add_member(index, entry);
    index.fingerprint = make_key(index.fingerprint, entry->member.bytes);  // the keys of shards say little
  }
  classes.finish(index);
  index.warn_of_skipped("an image without a class in a .cls member");
  return index;
}

Index label_by_file(const Selection& images, const Match& match) {
  const LabelFile& file = *match.file;
  if (file.problem) throw InputError(*file.problem);
  if (match.problem) throw InputError(*match.problem);
  Index index = start_index(images, file.path);
  ClassTable classes;
  std::unordered_set<ListedFile> labelled;
  for (const auto& [entry, row] : match.pairs) {
    if (row->label.empty()) continue;
    classes.add(index, images.name(entry), row->label);
    add_member(index, entry);
    labelled.insert(entry);
  }
  classes.finish(index);
  for (const ListedFile entry : images.images) {
    if (!labelled.contains(entry)) index.skip(images.listing->path(*entry));
  }
  index.warn_of_skipped(fmt::format("an image whose label is missing in {}", file.path));
  return index;
}

Index leave_unlabelled(const Selection& images) {
  Index index = start_index(images, "");
  for (const ListedFile entry : images.images) {
    index.add(images.name(entry), 0);
    add_member(index, entry);
    index.fingerprint = hash_text(index.fingerprint, images.name(entry));
  }
  return index;
}

Index index_listed_files(const std::string& list, Survey& survey) {
  constexpr std::int64_t kTries = 16;
  survey.watch(list);
  Index index{.prefix = (fs::path(list).parent_path() / "").string(),
              .place = list,
              .labelling = "that list",
              .stamp = Stamp::of(list).key()};
  ClassTable classes;
  std::ifstream stream(list, std::ios::binary);
  read_json_list(stream, list, [&](const std::string& image, const std::string& label, std::int64_t /*entry*/) {
    classes.add(index, image, label);
    survey.count(1);
  });
  classes.finish(index);
  for (std::int64_t i = 0; i < kTries; ++i) {
    if (path_exists(index.path(i * index.size() / kTries))) return index;
  }
  throw InputError(fmt::format("{} lists images that are not there, such as {}.", list, index.path(0)),
                   "Put the list in the folder from which its paths start.");
}

}  // namespace keel::data
