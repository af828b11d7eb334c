#include "data/sources/splits.h"

#include <spdlog/fmt/fmt.h>

#include <unordered_set>

#include "core/text.h"
#include "data/sources/index/build_index.h"
#include "data/sources/labels/find_label_files.h"
#include "data/sources/labels/label_split.h"
#include "data/sources/list_files.h"

namespace keel::data {
namespace {

using ImageSet = std::unordered_set<FileRef>;

constexpr const char* kNoLabelsKind = "no labels";
constexpr const char* kUnclearKind = "unclear labels";

/// The error as Index::error holds it.
std::vector<std::string> stored_form(const InputError& error) {
  if (dynamic_cast<const NoLabels*>(&error) != nullptr) return {kNoLabelsKind, error.cause(), error.fix()};
  return {dynamic_cast<const UnclearLabels*>(&error) != nullptr ? kUnclearKind : "", error.cause(), error.fix()};
}

FileSubset without(const FileSubset& images, const ImageSet& others) {
  return others.empty() ? images : images.only([&](FileRef image) { return !others.contains(image); });
}

/// The index that carries the warnings about the whole data set.
Index& first_split(std::vector<Index>& indices) { return indices[indices[0].place.empty() ? 1 : 0]; }

class Splitter {
 public:
  Splitter(const fs::path& root, const FileList& list, const LayoutOptions& options)
      : root_(root.string()), options_(options), all_(FileSubset::all_of(list)) {
    const bool takes_masks = data_.layout == "folders" || options.takes_every_folder || options.takes_every_split;
    if (!takes_masks) annotations_ = remove_annotations(all_);
    if (!all_.images.empty()) return;
    for (const FileRef other : all_.others) {
      const std::string extension = extension_of(all_.name(other));
      if (extension != ".arrow" && (extension != ".parquet" || other->location.is_on_disk())) continue;
      throw InputError(fmt::format("{} holds no image files, and Keel cannot read {}.", root_, list.path(*other)),
                       extension == ".arrow"
                           ? "Write the data set as Parquet, with to_parquet in place of save_to_disk."
                           : "Unpack the archive, since Parquet files are read only from a folder.");
    }
    throw InputError(root_ + " holds no images.",
                     options.takes_every_split
                         ? fmt::format("Give a folder of {} files.", kImageFormats)
                         : fmt::format("Give each class a folder of {} files, as in cat/1.jpg.", kImageFormats));
  }

  std::vector<Index> without_splits() {
    if (all_.list->archives.paths.size() <= 1) all_.sort();  // shards may use the same keys
    std::vector<Index> indices{index_without_labels(all_), Index()};
    for (const FileRef other : all_.others) {
      if (other->location.is_on_disk()) indices[0].skip(all_.list->path(*other));
    }
    indices[0].warn_of_skipped("not an image by its name, or a loop");
    return indices;
  }

  std::vector<Index> without_labels() {
    if (options_.takes_every_split) return without_splits();
    folders_ = find_split_folders(all_, {}, data_);
    const auto index_of = [](const FileSubset* images) {
      if (images == nullptr) return Index();
      FileSubset named = images->unwrapped();
      if (named.list->archives.paths.size() <= 1) named.sort();  // shards may use the same keys
      return index_without_labels(named);
    };
    check_given_splits();
    const FileSubset* validation = folder_of(folder_of(Role::kValidation) != nullptr ? Role::kValidation : Role::kTest);
    const std::optional<FileSubset> train = whole_training_folder();
    return {index_of(train ? &*train : nullptr), index_of(validation)};
  }

  std::vector<Index> with_labels(const std::vector<std::string>& beside, Dependencies& dependencies) {
    if (data_.layout != "folders" || data_.labels || data_.train_split || data_.val_split) {
      files_ = read_label_files(all_, beside, finder_, options_, dependencies);
    }
    assign_roles();
    std::set<Role> listed;
    for (const LabelFile& file : files_) {
      if (file.role != Role::kNone && finder_.finds_most_of(file)) listed.insert(file.role);
    }
    folders_ = find_split_folders(all_, listed, data_);
    check_given_splits();
    refuse_dead_splits();

    const std::optional<FileSubset> train = training_images();
    if (train) training_ = ClassFolders::find(*train, data_.class_level, nullptr);
    std::vector<Index> indices(2);
    LabelledSplit validation = storing_errors([&] { return validation_split(); });
    if (train) indices[0] = storing_errors([&] { return training_split(*train, validation); }).index;
    indices[1] = std::move(validation.index);
    if (first_split(indices).place.empty()) {
      throw NoLabels(root_ + " has only test images, and they have no labels.",
                     "Give a label file with data.labels=FILE, or give each class a folder.");
    }
    warn_of_ignored_images(first_split(indices).warnings);
    return indices;
  }

 private:
  [[nodiscard]] LabelledSplit storing_errors(const std::function<LabelledSplit()>& label) const {
    try {
      return label();
    } catch (const InputError& error) {
      return {.index = {.place = root_, .error = stored_form(error)}};
    }
  }

  [[nodiscard]] const FileSubset* folder_of(Role role) const {
    const auto found = folders_.images.find(role);
    return found == folders_.images.end() ? nullptr : &found->second;
  }
  /// Whether data.train_split or data.val_split names that folder or label file.
  [[nodiscard]] bool is_given(std::string_view path, Role role) const {
    const std::optional<std::string>& given = role == Role::kTrain ? data_.train_split : data_.val_split;
    return given && is_named_by(path, *given);
  }
  [[nodiscard]] bool has_given_file(Role role) const {
    return std::ranges::any_of(files_, [&](const LabelFile& file) { return is_given(file.path, role); });
  }

  /// A file that the user chose for a split is its only one. If data.root is a split, its files label all of it.
  void assign_roles() {
    const Role own = role_of(fs::path(root_).filename().string());
    const bool is_split = std::ranges::none_of(files_, [&](const LabelFile& file) {
      return file.role != own && file.role != Role::kNone && finder_.finds_most_of(file);
    });
    for (LabelFile& file : files_) {
      if (is_split && file.role == own) file.role = Role::kNone;
    }
    for (const Role role : {Role::kTrain, Role::kValidation}) {
      if (!has_given_file(role)) continue;
      std::erase_if(files_, [&](const LabelFile& file) {
        return file.role == role && !is_given(file.path, Role::kTrain) && !is_given(file.path, Role::kValidation);
      });
      for (LabelFile& file : files_) file.role = is_given(file.path, role) ? role : file.role;
    }
  }

  void check_given_splits() const {
    for (const Role role : {Role::kTrain, Role::kValidation}) {
      const std::optional<std::string>& given = role == Role::kTrain ? data_.train_split : data_.val_split;
      if (!given || given == (role == Role::kTrain ? kWholeRoot : kHoldoutSplit) || has_given_file(role)) continue;
      if (folder_of(role) != nullptr && is_given(without_slash(folder_of(role)->prefix), role)) continue;
      throw InputError(fmt::format("{} is {}, but {} has no folder of images and no label file of that name.",
                                   key_of(role), excerpt(*given), root_),
                       "Give its name, or its path from data.root on.");
    }
  }

  /// Without this, a disk that is not mounted would change the splits.
  void refuse_dead_splits() const {
    for (const FileRef link : all_.dead_links) {
      const std::string_view name = base_name(all_.name(link));
      const bool is_spare = role_of(name) == Role::kTest && folder_of(Role::kValidation) != nullptr;
      if (!is_split_name(name) || is_spare) continue;
      throw InputError(all_.list->path(*link) + " is a dead link.", "Restore what it leads to, or remove it.");
    }
  }

  /// Matches the file to all images, or to the training folder if its names fit several images otherwise.
  [[nodiscard]] Match match_anywhere(const LabelFile& file) const {
    Match anywhere = finder_.match(file);
    const FileSubset* train = folder_of(Role::kTrain);
    if (anywhere.unmatched == 0 || train == nullptr || !finder_.finds_most_of(file)) return anywhere;
    const Match inside = ImageFinder(*train).match(file);
    return inside.unmatched < anywhere.unmatched ? inside : anywhere;
  }

  /// The images that the label files of a split name, if it has any such file.
  [[nodiscard]] std::optional<ImageSet> listed_for(Role role) const {
    std::optional<ImageSet> images;
    const LabelFile* first = nullptr;
    for (const LabelFile& file : files_) {
      if (file.role != role || options_.takes_every_folder) continue;
      // Test images are often listed and not downloaded.
      const bool lacks_images =
          role == Role::kValidation && !file.rows.empty() && has_image_extension(file.rows.front().path);
      if (!lacks_images && !finder_.finds_most_of(file)) continue;
      const Match match = match_anywhere(file);
      if (match.problem) throw InputError(*match.problem);
      ImageSet own;
      for (const Match::Pair& pair : match.pairs) own.insert(pair.image);
      if (first != nullptr && own != images) {
        throw InputError(fmt::format("{} has several lists for one split: {} and {} name different images.", root_,
                                     first->path, file.path),
                         fmt::format("Choose one with {}={}.", key_of(role), shell_word(base_name(first->path))));
      }
      first = &file;
      images = std::move(own);
    }
    return images;
  }

  /// None if the data set has folders for other splits only.
  [[nodiscard]] std::optional<FileSubset> whole_training_folder() const {
    if (const FileSubset* folder = folder_of(Role::kTrain)) return *folder;
    if (!folders_.images.empty() && data_.train_split != kWholeRoot) return std::nullopt;
    ImageSet others;
    for (const auto& [role, folder] : folders_.images) others.insert(folder.images.begin(), folder.images.end());
    return without(all_, others);
  }

  /// Label files decide where another split has no folder of its own, or this one has none.
  [[nodiscard]] std::optional<FileSubset> training_images() const {
    std::optional<FileSubset> whole = whole_training_folder();
    ImageSet others;
    for (const Role role : {Role::kValidation, Role::kTest}) {
      if (folder_of(role) != nullptr || (data_.val_split == kHoldoutSplit && !data_.train_split)) continue;
      for (const LabelFile& file : files_) {
        if (file.role != role || options_.takes_every_folder || !finder_.finds_most_of(file)) continue;
        for (const Match::Pair& pair : match_anywhere(file).pairs) others.insert(pair.image);
      }
    }
    if (whole && others.empty() && (!has_given_file(Role::kTrain) || folder_of(Role::kTrain) != nullptr)) return whole;
    if (const std::optional<ImageSet> listed = listed_for(Role::kTrain)) {
      return whole.value_or(all_).only([&](FileRef image) { return listed->contains(image); });
    }
    if (!whole) return std::nullopt;
    FileSubset rest = without(*whole, others);
    return rest.images.empty() ? std::nullopt : std::optional(std::move(rest));
  }

  [[nodiscard]] Role role_of_folder_with(const LabelFile& file) const {
    for (const auto& [role, folder] : folders_.images) {
      if (!folders_.roles.empty() && file.listed_as.starts_with(folder.prefix)) return role;
    }
    return Role::kNone;
  }

  [[nodiscard]] SplitImages split_images(const FileSubset& images, Role role) const {
    SplitImages split{.images = images, .role = role};
    const Role by_name = role_of(base_name(without_slash(images.prefix)));
    for (const LabelFile& file : files_) {
      const bool is_allowed = data_.layout != "folders" || file.path == data_.labels.value_or("");
      const Role own = file.role == Role::kNone ? role_of_folder_with(file) : file.role;
      if (is_allowed && (own == Role::kNone || own == role || own == by_name)) split.files.push_back(&file);
    }
    const FileSubset* folder = folder_of(role);
    split.fills_folder = images.images.size() == (folder != nullptr ? *folder : all_).images.size() &&
                         (folder == nullptr || !folders_.roles.empty());
    split.others.hold_image = [this](std::string_view path) { return !finder_.find(path).empty(); };
    if (folder == nullptr) return split;
    split.others.hold_folder = [this, role](std::string_view path) {
      Role last = role;
      for (const std::string& name : keel::split(tidy_path(path), '/')) {
        if (const auto found = folders_.roles.find(name); found != folders_.roles.end()) last = found->second;
      }
      return last != role;
    };
    return split;
  }

  [[nodiscard]] std::optional<FileSubset> images_for(Role role) const {
    if (const FileSubset* folder = folder_of(role)) return *folder;
    const std::optional<ImageSet> listed = listed_for(role);
    if (!listed) return std::nullopt;
    const FileSubset& images = folder_of(Role::kTrain) != nullptr ? *folder_of(Role::kTrain) : all_;
    const auto is_listed = [&](FileRef image) { return listed->contains(image); };
    return (std::ranges::any_of(images.images, is_listed) ? images : all_).only(is_listed);
  }

  /// Test images serve where there are no validation images, if they have labels.
  LabelledSplit validation_split() {
    for (const Role role : {Role::kValidation, Role::kTest}) {
      const std::optional<FileSubset> images = data_.val_split == kHoldoutSplit ? std::nullopt : images_for(role);
      if (!images) continue;
      SplitImages split = split_images(*images, role);
      split.training = training_ ? &*training_ : nullptr;
      try {
        LabelledSplit labelled = label_split(std::move(split), options_);
        const std::vector<std::int32_t>& labels = labelled.index.labels;
        const bool is_filler = role == Role::kTest && labelled.match && labels.size() > 1 &&
                               std::ranges::count(labels, labels.front()) == std::ssize(labels);
        if (!is_filler) {
          validated_.insert(images->images.begin(), images->images.end());
          return labelled;
        }
      } catch (const NoLabels&) {
        if (role != Role::kTest) throw;
      }
      unlabelled_test_ = images;
    }
    return {};
  }

  LabelledSplit training_split(const FileSubset& images, LabelledSplit& validation) const {
    SplitImages split = split_images(images, Role::kTrain);
    split.taken = validation.match && validation.match->file->role == Role::kNone ? validation.match->file : nullptr;
    split.needs_numbers = validation.match && validation.index.numbered;
    const bool holds_out = validation.index.place.empty() && !data_.val_split && !options_.takes_every_folder;
    if (holds_out) refuse_images_outside();
    LabelledSplit train = label_split(std::move(split), options_);
    if (train.match && validation.match) refuse_shared_rows(*train.match, train.index.place, validation);
    if (holds_out) refuse_unread_splits(train);
    return train;
  }

  /// A row that both splits take may be meant for either, so the validation split cannot be used.
  static void refuse_shared_rows(const Match& train, const std::string& place, LabelledSplit& validation) {
    std::unordered_set<const LabelRow*> rows;
    for (const Match::Pair& pair : train.pairs) rows.insert(pair.row);
    for (const Match::Pair& pair : validation.match.value_or(Match()).pairs) {
      if (!rows.contains(pair.row)) continue;
      validation.index.error = stored_form(train.file->error(
          pair.row->number,
          fmt::format("{} may be in {} or in {}, since both take this file", excerpt(pair.row->path), place,
                      validation.index.place),
          "Begin each path with its split's folder, as in train/1.jpg. If the file labels the training images only, "
          "name it train.csv, or add data.val_split=holdout."));
      return;
    }
  }

  void refuse_images_outside() const {
    const std::vector<std::string> outside = folders_outside_splits();
    const FileSubset* folder = folder_of(Role::kTrain);
    const std::int64_t images = std::ssize(all_.images);
    if (folder != nullptr && folders_.images.size() == 1 && !data_.train_split &&
        !options_.may_leave_out(images - std::ssize(folder->images), images)) {
      throw InputError(
          fmt::format("{} has training images in {}, and others in {}.", root_, folder->place(), list_some(outside)),
          fmt::format("To validate on those, add data.val_split={}; to leave them out, data.val_split=holdout. If all "
                      "these folders are classes, add data.train_split=.",
                      shell_word(outside.front())));
    }
  }

  /// Images are held out only if nothing shows that the data set has splits of its own.
  void refuse_unread_splits(const LabelledSplit& train) const {
    for (const LabelFile& file : files_) {
      if (file.unread_splits.empty() || !finder_.finds_most_of(file)) continue;
      throw InputError(fmt::format("the column {} of {} seems to divide the images, but names no splits.",
                                   excerpt(file.unread_splits), file.path),
                       "Call it split, with train, val or test in each cell. Or add data.val_split=holdout, which "
                       "holds a share of all images out.");
    }
    if (!folders_.images.empty() || data_.layout == "folders") return;
    const std::int64_t images = train.index.size();
    const std::optional<ImageSet> listed = train.match || data_.train_split ? std::nullopt : listed_for(Role::kTrain);
    if (listed && !options_.may_leave_out(images - std::ssize(*listed), images)) {
      throw InputError(fmt::format("{} has {} in class folders, but its list of training images names only {}.", root_,
                                   count_of(images, "image"), with_commas(std::ssize(*listed))),
                       "List the others in val.txt, or name the list with data.train_split=FILE. To use all, add "
                       "data.layout=folders.");
    }
    for (const FileRef other : all_.others) {
      const std::string_view name = base_name(all_.name(other));
      const bool is_binary = extension_of(name) == ".mat" || extension_of(name) == ".json";
      const bool divides = (is_binary || has_label_file_extension(name)) && names_a_partition(name);
      const bool lists = is_binary && role_of(name) != Role::kNone && role_of(name) != Role::kTrain;
      if ((!divides && !lists) || all_.list->path(*other) == train.index.labelled_by) continue;
      throw InputError(
          fmt::format("{} seems to divide the images into splits, in a form that Keel does not read.",
                      all_.list->path(*other)),
          "Write the paths of the validation images into val.txt, one a line. Or add data.val_split=holdout, which "
          "holds a share of all images out.");
    }
  }

  /// The topmost folders, and the loose images, that are in no split's folder.
  [[nodiscard]] std::vector<std::string> folders_outside_splits() const {
    if (folders_.roles.empty() || folder_of(Role::kTrain) == nullptr) return {};
    const std::string& train = folder_of(Role::kTrain)->prefix;
    std::set<std::string_view> outside;
    for (const FileRef image : all_.images) {
      const std::string_view path = all_.name(image);
      const auto holds = [&](const auto& split) { return path.starts_with(split.second.prefix); };
      if (std::ranges::any_of(folders_.images, holds) || validated_.contains(image)) continue;
      outside.insert(path.substr(0, path.find('/', std::ranges::mismatch(path, train).in1 - path.begin())));
    }
    return {outside.begin(), outside.end()};
  }

  void warn_of_ignored_images(std::vector<std::string>& warnings) const {
    const auto warn = [&](const std::string& what, const std::string& place, const char* why) {
      warnings.push_back(fmt::format("ignoring {} in {}: {}", what, place, why));
    };
    if (const auto outside = folders_outside_splits(); !outside.empty()) warn(list_some(outside), root_, "in no split");
    if (annotations_ > 0) warn(count_of(annotations_, "picture"), root_, "masks of other images, or the like");
    if (!unlabelled_test_) return;
    warn(count_of(std::ssize(unlabelled_test_->images), "test image"), unlabelled_test_->place(), "without labels");
  }

  std::string root_;
  const LayoutOptions& options_;
  const DataSettings& data_ = options_.data;
  FileSubset all_;
  std::int64_t annotations_ = 0;
  ImageFinder finder_{all_};
  std::vector<LabelFile> files_;
  SplitFolders folders_;
  std::optional<ClassFolders> training_;
  ImageSet validated_;
  std::optional<FileSubset> unlabelled_test_;
};

}  // namespace

std::vector<Index> index_splits(const fs::path& root, const FileList& list, const std::vector<std::string>& beside,
                                const LayoutOptions& options, Dependencies& dependencies) {
  Splitter splitter(root, list, options);
  auto indices = options.ignores_labels ? splitter.without_labels() : splitter.with_labels(beside, dependencies);
  std::ranges::copy(list.warnings, std::back_inserter(first_split(indices).warnings));
  return indices;
}

void throw_stored_error(const Index& index) {
  if (index.error.empty()) return;
  if (index.error.at(0) == kNoLabelsKind) throw NoLabels(index.error.at(1), index.error.at(2));
  if (index.error.at(0) == kUnclearKind) throw UnclearLabels(index.error.at(1), index.error.at(2));
  throw InputError(index.error.at(1), index.error.at(2));
}

}  // namespace keel::data
