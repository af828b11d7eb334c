#include "data/sources/archives/archives.h"

#include <spdlog/fmt/fmt.h>

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "core/text.h"
#include "core/zip.h"
#include "data/sources/archives/tar.h"
#include "data/worker_pool.h"

namespace keel::data {
namespace {

void refuse_unreadable(const Location& member, const std::string& place) {
  const bool is_encrypted = member.storage == Location::Storage::kZipEncrypted;
  if (!is_encrypted && member.storage != Location::Storage::kZipOtherMethod) return;
  throw InputError(place + (is_encrypted ? " is encrypted." : " is compressed by another method than deflate."),
                   "Unpack the archive, and use the folder or zip it again with zip -0 -r.");
}

Location location_of(const ZipEntry& entry) {
  using enum Location::Storage;
  constexpr std::array kByKind{kZipStored, kZipDeflated, kZipOtherMethod, kZipEncrypted, kNoFile};
  return {.offset = entry.offset,
          .stored_bytes = capped_size(entry.stored_bytes),
          .bytes = capped_size(entry.bytes),
          .crc = entry.crc,
          .storage = kByKind.at(static_cast<std::size_t>(entry.kind))};
}

/// The number in a .cls member, where -1 marks an image without a label.
std::int32_t read_class_member(const File& file, const Location& member, const std::string& place) {
  constexpr std::int64_t kLongestLabel = 1024;
  const std::string text(trim(read_member(file, member, place, kLongestLabel)));
  if (const auto number = class_number(text); number || text == "-1") return number.value_or(-1);
  throw InputError(fmt::format("{} holds {}, which is not the number of a class.", place, excerpt(text)),
                   fmt::format("A .cls member holds one number from 0 to {}.", with_commas(kMaxClassNumber)));
}

/// The folder that a tar inside a tar counts as. Shards go into the folder of their split, so that splits stay apart.
std::string folder_of_inner_tar(std::string_view name) {
  const std::string_view stem = without_extension(base_name(name));
  return fmt::format("{}{}{}/", folder_part(name), is_shard_name(stem) ? folder_for(role_of(stem)) : "", stem);
}

using SampleEntries = std::span<FileList::Entry>;

/// A WebDataset sample is the members that share a key, which ends at the first dot of their names.
std::string_view sample_key(std::string_view path) { return path.substr(0, path.find('.', path.rfind('/') + 1)); }

bool is_class_entry(const FileList& list, const FileList::Entry& entry) {
  return entry.location.is_file() && extension_of(list.name(entry)) == ".cls";
}

/// The first entries, for as long as they have one key and no name comes again.
SampleEntries first_sample(const FileList& list, SampleEntries entries) {
  const std::string_view key = sample_key(list.name(entries.front()));
  std::set<std::string_view> names;
  const auto end = std::ranges::find_if(entries, [&](const FileList::Entry& entry) {
    return sample_key(list.name(entry)) != key || !names.insert(list.name(entry)).second;
  });
  return {entries.begin(), end};
}

/// Labels the image that has the name of a .cls entry, or else the only one, unless that name is among the `stems` of
/// all images. Returns the entries that have no image here.
std::vector<const FileList::Entry*> label_sample(const FileList& list, SampleEntries sample,
                                                 const std::unordered_set<std::string_view>& stems) {
  std::unordered_multimap<std::string_view, FileList::Entry*> images;
  std::vector<const FileList::Entry*> classes;
  for (FileList::Entry& entry : sample) {
    if (has_image_extension(list.name(entry))) images.emplace(without_extension(list.name(entry)), &entry);
    if (is_class_entry(list, entry)) classes.push_back(&entry);
  }
  const bool has_one_class = classes.size() == 1;
  std::erase_if(classes, [&](const FileList::Entry* cls) {
    const std::string_view stem = without_extension(list.name(*cls));
    auto [first, last] = images.equal_range(stem);
    if (has_one_class && !stems.contains(stem)) std::tie(first, last) = std::pair{images.begin(), images.end()};
    if (first == last) return false;
    if (std::next(first) != last) {
      throw InputError(fmt::format("{} may be the class of {} or of {}.", list.path(*cls), list.name(*first->second),
                                   list.name(*std::next(first)->second)),
                       "Keep one image in each sample.");
    }
    first->second->label = cls->label;
    return true;
  });
  return classes;
}

/// Gives each image the label of its sample, and then keeps the images alone.
void label_samples(FileList& list) {
  const auto is_class = [&](const FileList::Entry& entry) { return is_class_entry(list, entry); };
  if (std::ranges::none_of(list.entries, is_class)) return;
  std::unordered_set<std::string_view> stems;
  for (const FileList::Entry& entry : list.entries) {
    if (has_image_extension(list.name(entry))) stems.insert(without_extension(list.name(entry)));
  }
  // An archive of a folder has its files in any order, so a .cls member may be apart from its image.
  std::unordered_map<std::string_view, std::int32_t> apart;
  for (SampleEntries rest(list.entries); !rest.empty();) {
    const SampleEntries sample = first_sample(list, rest);
    for (const FileList::Entry* cls : label_sample(list, sample, stems)) {
      std::int32_t& label = apart.emplace(without_extension(list.name(*cls)), cls->label).first->second;
      if (label != cls->label) label = -1;
    }
    rest = rest.subspan(sample.size());
  }
  for (FileList::Entry& entry : list.entries) {
    const auto found = apart.find(without_extension(list.name(entry)));
    if (entry.label < 0 && found != apart.end()) entry.label = found->second;
  }
  std::erase_if(list.entries, [&](const FileList::Entry& entry) {
    return entry.location.is_file() && !has_image_extension(list.name(entry));
  });
}

bool is_archive_of_one_class(const std::string& path, const FileList& list) {
  return !is_shard_name(archive_stem(path)) && list.text.find('/') == std::string::npos &&
         std::ranges::all_of(list.entries, [](const FileList::Entry& entry) { return entry.label < 0; });
}

}  // namespace

FileList list_archive(const std::string& archive, Dependencies* progress, const std::string& plain_copy) {
  const File file = File::open_to_read(plain_copy.empty() ? archive : plain_copy);
  FileList list{.archives = {.paths = {archive}, .files = {file.path().string()}, .folder_bytes = {0}}};
  const auto add = [&](const std::string& name, Location member) {
    member.archive = 0;
    if (progress != nullptr) progress->count(1);
    if (is_junk(name)) return;
    if (has_image_extension(name)) refuse_unreadable(member, member_path(archive, name));
    const bool is_class = extension_of(name) == ".cls" && member.is_file();
    list.add(name, member, is_class ? read_class_member(file, member, member_path(archive, name)) : -1);
  };
  const auto add_from_tar = [&](const std::string& name, const Location& member) {
    if (extension_of(name) != ".tar" || !member.is_file() || is_junk(name)) return add(name, member);
    if (member.bytes == UINT32_MAX) {
      throw InputError(member_path(archive, name) + " is a tar of 4 GiB or more inside another.",
                       "Unpack the outer one: tar -xf " + shell_word(archive));
    }
    const std::string folder = folder_of_inner_tar(name);
    list_tar(file, member.offset, member.offset + member.bytes, member_path(archive, name),
             [&](const std::string& inner, const Location& location) { add(folder + inner, location); });
  };

  const std::string start = file.read_start(kTarBlock);
  const bool is_tar = is_tar_header(start);
  if (!is_tar && (start.starts_with("PK") || extension_of(archive) == ".zip")) {
    list_zip(file, [&](std::string_view raw_name, const ZipEntry& entry) {
      const std::string name = tidy_path(raw_name);
      if (!name.empty() && !name.ends_with('/')) add(name, location_of(entry));
    });
  } else if (is_tar || extension_of(archive) == ".tar") {
    list_tar(file, 0, file.size(), archive, add_from_tar);
  } else {
    throw InputError(archive + " is neither a zip nor a tar.", "Give the folder or the archive of the data set.");
  }
  label_samples(list);
  return list;
}

void add_archives(FileList& list, const std::string& folder, const std::vector<std::string>& archives,
                  Dependencies& dependencies, const std::function<std::string(const std::string&)>& file_of) {
  constexpr std::int64_t kThreads = 8;  // they wait for the disk, one header at a time
  if (const std::int64_t count = std::ssize(list.archives.paths) + std::ssize(archives); count > UINT16_MAX) {
    throw InputError(fmt::format("{} is one of {} archives, and the limit is {}.", archives.front(), with_commas(count),
                                 with_commas(UINT16_MAX)),
                     "Join them into fewer.");
  }
  std::vector<std::string> files;
  for (const std::string& archive : archives) {
    dependencies.add(archive);
    list.stamp = make_key(list.stamp, dependencies.stamps.back().key());
    if (files.emplace_back(file_of ? file_of(archive) : archive) != archive) dependencies.add(files.back());
  }
  const bool is_alone = archives.size() == 1;
  const auto list_one = [&](std::int64_t i) {
    return list_archive(archives[i], is_alone ? &dependencies : nullptr, files[i]);
  };
  map_in_order(std::ssize(archives), kThreads, list_one, [&](std::int64_t number, FileList one) {
    if (!is_alone) dependencies.count(std::ssize(one.entries));
    const std::string& path = archives[number];
    const bool is_class = !is_alone && is_archive_of_one_class(path, one);
    const std::string inner = is_class ? fmt::format("{}{}/", folder, archive_stem(path)) : folder;
    for (FileList::Entry& entry : one.entries) {
      entry.location.archive = static_cast<std::uint16_t>(list.archives.paths.size());
      list.add(inner + std::string(one.name(entry)), entry.location, entry.label);
    }
    list.archives.paths.push_back(path);
    list.archives.files.push_back(files[number]);
    list.archives.folder_bytes.push_back(static_cast<std::uint32_t>(list.root.size() + inner.size()));
    return true;
  });
}

std::string read_member(const File& file, const Location& member, const std::string& place, std::int64_t limit) {
  refuse_unreadable(member, place);
  if (const std::int64_t bytes = std::max(member.bytes, member.stored_bytes); bytes > limit) {
    throw InputError(fmt::format("{} has {}, and the limit for such a file is {}.", place,
                                 format_bytes(static_cast<double>(bytes)), format_bytes(static_cast<double>(limit))),
                     "Remove it from the archive.");
  }
  try {
    if (member.storage == Location::Storage::kPlain) return file.read(member.offset, member.bytes);
    using enum ZipEntry::Kind;
    const ZipEntry::Kind kind = member.storage == Location::Storage::kZipDeflated ? kDeflated : kStored;
    return read_zip_member(file, {member.offset, member.stored_bytes, member.bytes, member.crc, kind}, place);
  } catch (const InputError& error) {
    if (error.cause().starts_with(printable(place))) throw;
    throw InputError(fmt::format("{} cannot be read: {}", place, error.cause()), error.fix());
  }
}

}  // namespace keel::data
