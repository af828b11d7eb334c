#include "data/sources/archives/archives.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>

#include "core/text.h"
#include "core/zip.h"
#include "data/in_order.h"
#include "data/sources/archives/samples.h"
#include "data/sources/archives/tar.h"
#include "data/sources/names.h"

namespace keel::data {
namespace {

void refuse_compressed(const std::string& archive, std::string_view start) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kPrograms{{{"\x1f\x8b", "gzip"},
                                                                                    {"BZh", "bzip2"},
                                                                                    {"\xfd\x37zXZ", "xz"},
                                                                                    {"\x28\xb5\x2f\xfd", "zstd"},
                                                                                    {"\x04\x22\x4d\x18", "lz4"}}};
  for (const auto& [magic, program] : kPrograms) {
    if (!start.starts_with(magic)) continue;
    std::string plain(without_extension(archive));
    if (extension_of(plain) != ".tar") plain += extension_of(archive) == ".tar" ? ".plain.tar" : ".tar";
    throw InputError(archive + " is compressed as a whole, so its images cannot be read in place.",
                     fmt::format("Unpack it into a plain tar, and use that: {} -dc < {} > {}", program,
                                 shell_word(archive), shell_word(plain)));
  }
}

void refuse_unreadable(const Member& member, const std::string& place) {
  const bool is_encrypted = member.storage == Member::Storage::kZipEncrypted;
  if (!is_encrypted && member.storage != Member::Storage::kZipOtherMethod) return;
  throw InputError(place + (is_encrypted ? " is encrypted." : " is compressed by another method than deflate."),
                   "Unpack the archive, and use the folder or zip it again with zip -0 -r.");
}

Member member_of(const ZipEntry& entry) {
  using enum Member::Storage;
  constexpr std::array kByKind{kZipStored, kZipDeflated, kZipOtherMethod, kZipEncrypted, kNoFile};
  return {.offset = entry.offset,
          .stored_bytes = capped_size(entry.stored_bytes),
          .bytes = capped_size(entry.bytes),
          .crc = entry.crc,
          .storage = kByKind.at(static_cast<std::size_t>(entry.kind))};
}

/// Lists one archive.
class ArchiveLister {
 public:
  ArchiveLister(const std::string& path, Survey* survey)
      : path_(path), file_(File::open_to_read(path)), survey_(survey) {}

  Listing list() && {
    listing_.archives = {.paths = {path_}, .folder_bytes = {0}};
    const std::string start = file_.read_start(kTarBlock);
    const bool is_tar = is_tar_header(start);
    if (!is_tar) refuse_compressed(path_, start);
    if (!is_tar && (start.starts_with("PK") || extension_of(path_) == ".zip")) {
      list_zip(file_, [&](std::string_view raw_name, const ZipEntry& entry) {
        const std::string name = tidy_path(raw_name);
        if (!name.empty() && !name.ends_with('/')) add(name, member_of(entry));
      });
    } else if (is_tar || extension_of(path_) == ".tar") {
      list_tar(file_, 0, file_.size(), path_, [&](const std::string& name, const Member& member) {
        if (extension_of(name) == ".tar" && member.storage == Member::Storage::kTar && !is_junk(name)) {
          add_inner_tar(name, member);
        } else {
          add(name, member);
        }
      });
    } else {
      throw InputError(path_ + " is neither a zip nor a tar.", "Give the folder or the archive of the data set.");
    }
    label_samples(listing_);
    return std::move(listing_);
  }

 private:
  void add(const std::string& name, Member member) {
    member.archive = 0;
    if (survey_ != nullptr) survey_->count(1);
    if (is_junk(name)) return;
    if (has_image_extension(name)) refuse_unreadable(member, member_path(path_, name));
    if (extension_of(name) != ".cls" || member.storage == Member::Storage::kNoFile) {
      listing_.add(name, member);
      return;
    }
    constexpr std::int64_t kLongestLabel = 1024;
    const std::string place = member_path(path_, name);
    const std::string bytes = read_member(file_, member, place, kLongestLabel);
    const std::string_view text = trim(bytes);
    const std::optional<std::int32_t> number = class_number(text);
    if (!number && text != "-1") {  // which marks an image without a label
      throw InputError(fmt::format("{} holds {}, which is not the number of a class.", place, excerpt(text)),
                       fmt::format("A .cls member holds one number from 0 to {}.", with_commas(kMaxClassNumber)));
    }
    listing_.add(name, member, number.value_or(-1));
  }

  void add_inner_tar(const std::string& name, const Member& tar) {
    if (tar.bytes == UINT32_MAX) {
      throw InputError(member_path(path_, name) + " is a tar of 4 GiB or more inside another.",
                       "Unpack the outer one: tar -xf " + shell_word(path_));
    }
    std::string folder = std::string(without_extension(name)) + "/";
    const std::string_view stem = without_extension(base_name(name));
    if (is_shard_name(stem) && role_of(stem) != Role::kNone) {  // so that the splits stay apart
      constexpr std::array kFolders{"", "train/", "val/", "test/"};
      folder.insert(name.size() - base_name(name).size(), kFolders.at(static_cast<std::size_t>(role_of(stem))));
    }
    list_tar(file_, tar.offset, tar.offset + tar.bytes, member_path(path_, name),
             [&](const std::string& inner, const Member& member) { add(folder + inner, member); });
  }

  const std::string& path_;
  File file_;
  Survey* survey_;
  Listing listing_;
};

bool is_archive_of_one_class(const std::string& path, const Listing& listing) {
  return !is_shard_name(without_extension(base_name(path))) && listing.text.find('/') == std::string::npos &&
         std::ranges::all_of(listing.entries, [](const Listing::Entry& entry) { return entry.label < 0; });
}

}  // namespace

Listing list_archive(const std::string& archive) { return ArchiveLister(archive, nullptr).list(); }

void add_archives(Listing& listing, const std::string& folder, const std::vector<std::string>& archives,
                  Survey& survey) {
  constexpr std::int64_t kThreads = 8;  // they wait for the disk, one header at a time
  if (const std::int64_t count = std::ssize(listing.archives.paths) + std::ssize(archives); count > kMaxArchives) {
    throw InputError(fmt::format("{} is one of {} archives, and the limit is {}.", archives.front(), with_commas(count),
                                 with_commas(kMaxArchives)),
                     "Join them into fewer.");
  }
  for (const std::string& archive : archives) survey.watch(archive);
  const bool is_alone = archives.size() == 1;
  const auto list = [&](std::int64_t number) {
    return ArchiveLister(archives[number], is_alone ? &survey : nullptr).list();
  };
  map_in_order(std::ssize(archives), kThreads, list, [&](std::int64_t number, Listing one) {
    if (!is_alone) survey.count(std::ssize(one.entries));
    const std::string& path = archives[number];
    const bool is_class = !is_alone && is_archive_of_one_class(path, one);
    const std::string inner = is_class ? fmt::format("{}{}/", folder, without_extension(base_name(path))) : folder;
    for (Listing::Entry& entry : one.entries) {
      entry.member.archive = static_cast<std::uint16_t>(listing.archives.paths.size());
      listing.add(inner + std::string(one.name(entry)), entry.member, entry.label);
    }
    listing.archives.paths.push_back(path);
    listing.archives.folder_bytes.push_back(static_cast<std::uint32_t>(listing.folder.size() + inner.size()));
    return true;
  });
}

std::string read_member(const File& file, const Member& member, const std::string& place, std::int64_t limit) {
  refuse_unreadable(member, place);
  if (const std::int64_t bytes = std::max(member.bytes, member.stored_bytes); bytes > limit) {
    throw InputError(fmt::format("{} has {}, and the limit for such a file is {}.", place,
                                 format_bytes(static_cast<double>(bytes)), format_bytes(static_cast<double>(limit))),
                     "Remove it from the archive.");
  }
  try {
    if (member.storage == Member::Storage::kTar) return file.read(member.offset, member.bytes);
    using enum ZipEntry::Kind;
    const ZipEntry::Kind kind = member.storage == Member::Storage::kZipDeflated ? kDeflated : kStored;
    return read_zip_member(file, {member.offset, member.stored_bytes, member.bytes, member.crc, kind}, place);
  } catch (const InputError& error) {
    if (error.cause().starts_with(printable(place))) throw;
    throw InputError(fmt::format("{} cannot be read: {}", place, error.cause()), error.fix());
  }
}

}  // namespace keel::data
