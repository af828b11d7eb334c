#include "data/sources/recognition.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <unordered_set>

#include "core/text.h"
#include "data/sources/annotations.h"
#include "data/sources/labels/label_choice.h"
#include "data/sources/labels/label_search.h"
#include "data/sources/labels/labelling.h"
#include "data/sources/list_files.h"
#include "data/sources/split_folders.h"

namespace keel::data {
namespace {

using ImageSet = std::unordered_set<ListedFile>;

class Recogniser {
 public:
  Recogniser(const fs::path& root, const Listing& listing, const LayoutOptions& reading)
      : root_(root), reading_(reading), data_(reading.data), all_(listing) {
    if (data_.layout != "folders" && !reading.takes_every_folder) annotations_ = remove_annotations(all_);
    if (!all_.images.empty()) return;
    throw InputError(root.string() + " holds no images.",
                     fmt::format("Give each class a folder of {} files, as in cat/1.jpg.", kImageFormats));
  }
  Recogniser(const Recogniser&) = delete;
  Recogniser& operator=(const Recogniser&) = delete;

  std::vector<Index> without_labels() {
    folders_ = find_split_folders(all_, {}, data_);
    const auto index_of = [](const Selection* images) {
      if (images == nullptr) return Index();
      Selection named = as_named(*images);
      if (named.listing->archives.paths.size() <= 1) named.sort();  // shards may use the same keys
      return leave_unlabelled(named);
    };
    check_given_splits();
    const Selection* validation = folder_of(folder_of(Role::kValidation) != nullptr ? Role::kValidation : Role::kTest);
    const std::optional<Selection> train = whole_training_folder();
    return {index_of(train ? &*train : nullptr), index_of(validation)};
  }

  std::vector<Index> with_labels(const std::vector<std::string>& beside, Survey& survey) {
    if (data_.layout != "folders" || data_.labels || data_.train_split || data_.val_split) {
      files_ = read_label_files(all_, beside, finder_, reading_, survey);
    }
    settle_roles();
    std::set<Role> listed;
    for (const LabelFile& file : files_) {
      if (file.role != Role::kNone && is_about_images(file, finder_)) listed.insert(file.role);
    }
    folders_ = find_split_folders(all_, listed, data_);
    check_given_splits();
    refuse_dead_splits();

    const std::optional<Selection> train = training_images();
    if (train) training_ = ClassFolders::find(*train, data_.class_level, nullptr);
    std::vector<Index> indices(2);
    LabelledSplit validation = or_refusal([&] { return validation_split(); });
    if (train) indices[0] = or_refusal([&] { return training_split(*train, validation); }).index;
    indices[1] = std::move(validation.index);
    if (indices[0].place.empty() && indices[1].place.empty()) refuse_test_images_alone();
    note_images_outside(indices[indices[0].place.empty() ? 1 : 0]);
    return indices;
  }

 private:
  [[nodiscard]] LabelledSplit or_refusal(const std::function<LabelledSplit()>& label) const {
    try {
      return label();
    } catch (const InputError& error) {
      return {.index = {.place = root_.string(), .refusal = refusal_of(error)}};
    }
  }

  [[nodiscard]] const Selection* folder_of(Role role) const {
    const auto found = folders_.images.find(role);
    return found == folders_.images.end() ? nullptr : &found->second;
  }
  [[nodiscard]] const std::optional<std::string>& given_for(Role role) const {
    return role == Role::kTrain ? data_.train_split : data_.val_split;
  }
  [[nodiscard]] bool is_given(const LabelFile& file, Role role) const {
    const std::optional<std::string>& given = given_for(role);
    return given && is_named_by(file.path, *given);
  }

  /// A file that the user chose for a split is its only one. Those of a data.root that is a split label all of it.
  void settle_roles() {
    const Role own = role_of(root_.filename().string());
    const bool is_split = std::ranges::none_of(files_, [&](const LabelFile& file) {
      return file.role != own && file.role != Role::kNone && is_about_images(file, finder_);
    });
    for (LabelFile& file : files_) {
      if (is_split && file.role == own) file.role = Role::kNone;
    }
    for (const Role role : {Role::kTrain, Role::kValidation}) {
      const auto is_chosen = [&](const LabelFile& file) { return is_given(file, role); };
      if (std::ranges::none_of(files_, is_chosen)) continue;
      std::erase_if(files_, [&](const LabelFile& file) {
        return file.role == role && !is_given(file, Role::kTrain) && !is_given(file, Role::kValidation);
      });
      for (LabelFile& file : files_) file.role = is_chosen(file) ? role : file.role;
    }
  }

  void check_given_splits() const {
    for (const Role role : {Role::kTrain, Role::kValidation}) {
      const std::optional<std::string>& given = given_for(role);
      if (!given || given == (role == Role::kTrain ? kWholeRoot : kHoldoutSplit)) continue;
      const bool is_folder = folder_of(role) != nullptr && is_named_by(without_slash(folder_of(role)->prefix), *given);
      if (is_folder || std::ranges::any_of(files_, [&](const auto& file) { return is_given(file, role); })) continue;
      throw InputError(fmt::format("{} is {}, but {} has no folder of images and no label file of that name.",
                                   key_of(role), excerpt(*given), root_.string()),
                       "Give its name, or its path from data.root on.");
    }
  }

  /// Without this, a disk that is not mounted would change the splits.
  void refuse_dead_splits() const {
    for (const ListedFile link : all_.dead_links) {
      const std::string_view name = base_name(all_.name(link));
      const bool is_spare = role_of(name) == Role::kTest && folder_of(Role::kValidation) != nullptr;
      if (!is_split_name(name) || is_spare) continue;
      throw InputError(all_.listing->path(*link) + " is a dead link.", "Restore what it leads to, or remove it.");
    }
  }

  /// The images that the file names, and among the training images where its names fit several.
  [[nodiscard]] Match match_anywhere(const LabelFile& file) const {
    Match anywhere = match_rows(file, all_, finder_());
    const Selection* train = folder_of(Role::kTrain);
    if (anywhere.lost == 0 || train == nullptr || !is_about_images(file, finder_)) return anywhere;
    const Match inside = match_rows(file, *train, ImageFinder(*train));
    return inside.lost < anywhere.lost ? inside : anywhere;
  }

  /// Those that the label files of a split name, if it has any.
  [[nodiscard]] std::optional<ImageSet> listed_for(Role role) const {
    std::optional<ImageSet> images;
    const LabelFile* first = nullptr;
    for (const LabelFile& file : files_) {
      if (file.role != role || reading_.takes_every_folder) continue;
      // Test images are often listed and not downloaded.
      const bool lacks_images =
          role == Role::kValidation && !file.rows.empty() && has_image_extension(file.rows.front().path);
      if (!lacks_images && !is_about_images(file, finder_)) continue;
      const Match match = match_anywhere(file);
      if (match.problem) throw InputError(*match.problem);
      ImageSet own;
      for (const Match::Pair& pair : match.pairs) own.insert(pair.image);
      if (first != nullptr && own != images) {
        throw InputError(fmt::format("{} has several lists for one split: {} and {} name different images.",
                                     root_.string(), first->path, file.path),
                         fmt::format("Choose one with {}={}.", key_of(role), shell_word(base_name(first->path))));
      }
      first = &file;
      images = std::move(own);
    }
    return images;
  }

  [[nodiscard]] Selection without(const Selection& images, const ImageSet& others) const {
    return others.empty() ? images : images.only([&](ListedFile image) { return !others.contains(image); });
  }

  /// None if the data set has folders for other splits only.
  [[nodiscard]] std::optional<Selection> whole_training_folder() const {
    if (const Selection* folder = folder_of(Role::kTrain)) return *folder;
    if (!folders_.images.empty() && data_.train_split != kWholeRoot) return std::nullopt;
    ImageSet others;
    for (const auto& [role, folder] : folders_.images) others.insert(folder.images.begin(), folder.images.end());
    return without(all_, others);
  }

  /// Lists decide where another split has no folder of its own, or this one has none.
  [[nodiscard]] std::optional<Selection> training_images() const {
    std::optional<Selection> whole = whole_training_folder();
    ImageSet others;
    for (const Role role : {Role::kValidation, Role::kTest}) {
      if (folder_of(role) != nullptr || (data_.val_split == kHoldoutSplit && !data_.train_split)) continue;
      for (const LabelFile& file : files_) {
        if (file.role != role || reading_.takes_every_folder || !is_about_images(file, finder_)) continue;
        for (const Match::Pair& pair : match_anywhere(file).pairs) others.insert(pair.image);
      }
    }
    const bool is_chosen = std::ranges::any_of(files_, [&](const auto& file) { return is_given(file, Role::kTrain); });
    if (whole && others.empty() && (!is_chosen || folder_of(Role::kTrain) != nullptr)) return whole;
    if (const std::optional<ImageSet> listed = listed_for(Role::kTrain)) {
      return whole.value_or(all_).only([&](ListedFile image) { return listed->contains(image); });
    }
    if (!whole) return std::nullopt;
    Selection rest = without(*whole, others);
    return rest.images.empty() ? std::nullopt : std::optional(std::move(rest));
  }

  [[nodiscard]] Role role_of_folder_with(const LabelFile& file) const {
    for (const auto& [role, folder] : folders_.images) {
      if (!folders_.roles.empty() && file.listed_as.starts_with(folder.prefix)) return role;
    }
    return Role::kNone;
  }

  [[nodiscard]] SplitImages describe(const Selection& images, Role role) const {
    SplitImages split{.images = images, .role = role};
    const Role by_name = role_of(base_name(without_slash(images.prefix)));
    for (const LabelFile& file : files_) {
      const bool is_allowed = data_.layout != "folders" || file.path == data_.labels.value_or("");
      const Role own = file.role == Role::kNone ? role_of_folder_with(file) : file.role;
      if (is_allowed && (own == Role::kNone || own == role || own == by_name)) split.files.push_back(&file);
    }
    const Selection* folder = folder_of(role);
    split.fill_folder = images.images.size() == (folder != nullptr ? *folder : all_).images.size() &&
                        (folder == nullptr || !folders_.roles.empty());
    split.others.hold_image = [this](std::string_view path) { return !finder_().find(path).empty(); };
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

  [[nodiscard]] std::optional<Selection> images_for(Role role) const {
    if (const Selection* folder = folder_of(role)) return *folder;
    const std::optional<ImageSet> listed = listed_for(role);
    if (!listed) return std::nullopt;
    Selection images = folder_of(Role::kTrain) != nullptr ? *folder_of(Role::kTrain) : all_;
    const auto is_listed = [&](ListedFile image) { return listed->contains(image); };
    return (std::ranges::any_of(images.images, is_listed) ? images : all_).only(is_listed);
  }

  /// Test images serve where there are no validation images, if they have labels.
  LabelledSplit validation_split() {
    for (const Role role : {Role::kValidation, Role::kTest}) {
      const std::optional<Selection> images = data_.val_split == kHoldoutSplit ? std::nullopt : images_for(role);
      if (!images) continue;
      SplitImages split = describe(*images, role);
      split.training = training_ ? &*training_ : nullptr;
      try {
        LabelledSplit labelled = label_split(std::move(split), reading_);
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

  [[noreturn]] void refuse_test_images_alone() const {
    throw NoLabels(fmt::format("{} has only test images, and they have no labels.", root_.string()),
                   "Give a label file with data.labels=FILE, or give each class a folder.");
  }

  LabelledSplit training_split(const Selection& images, LabelledSplit& validation) const {
    SplitImages split = describe(images, Role::kTrain);
    split.taken = validation.match && validation.match->file->role == Role::kNone ? validation.match->file : nullptr;
    split.needs_numbers = validation.match && validation.index.numbered;
    const bool holds_out = validation.index.place.empty() && !data_.val_split && !reading_.takes_every_folder;
    if (holds_out) refuse_images_outside();
    LabelledSplit train = label_split(std::move(split), reading_);
    if (train.match && validation.match) refuse_shared_rows(*train.match, train.index.place, validation);
    if (holds_out) refuse_unread_splits(train);
    return train;
  }

  static void refuse_shared_rows(const Match& train, const std::string& place, LabelledSplit& validation) {
    std::unordered_set<const LabelRow*> rows;
    for (const Match::Pair& pair : train.pairs) rows.insert(pair.row);
    for (const Match::Pair& pair : validation.match.value_or(Match()).pairs) {
      if (!rows.contains(pair.row)) continue;
      validation.index.refusal = refusal_of(InputError(
          fmt::format("{}: {} may be in {} or in {}, since both take this file.", train.file->place(pair.row->number),
                      excerpt(pair.row->path), place, validation.index.place),
          "Begin each path with its split's folder, as in train/1.jpg. If the file labels the training images only, "
          "name it train.csv, or add data.val_split=holdout."));
      return;
    }
  }

  void refuse_images_outside() const {
    const std::vector<std::string> outside = folders_outside_splits();
    const Selection* folder = folder_of(Role::kTrain);
    const std::int64_t images = std::ssize(all_.images);
    if (folder != nullptr && folders_.images.size() == 1 && !data_.train_split &&
        !reading_.may_leave_out(images - std::ssize(folder->images), images)) {
      throw InputError(
          fmt::format("{} has training images in {}, and others in {}.", root_.string(), folder->place(),
                      list_some(outside)),
          fmt::format("To validate on those, add data.val_split={}; to leave them out, data.val_split=holdout. If all "
                      "these folders are classes, add data.train_split=.",
                      shell_word(outside.front())));
    }
  }

  /// Images are held out only if nothing shows that the data set has splits of its own.
  void refuse_unread_splits(const LabelledSplit& train) const {
    for (const LabelFile& file : files_) {
      if (file.unread_splits.empty() || !is_about_images(file, finder_)) continue;
      throw InputError(fmt::format("the column {} of {} seems to divide the images, but names no splits.",
                                   excerpt(file.unread_splits), file.path),
                       "Call it split, with train, val or test in each cell. Or add data.val_split=holdout, which "
                       "holds a share of all images out.");
    }
    if (!folders_.images.empty() || data_.layout == "folders") return;
    const std::int64_t images = train.index.size();
    const std::optional<ImageSet> listed = train.match || data_.train_split ? std::nullopt : listed_for(Role::kTrain);
    if (listed && !reading_.may_leave_out(images - std::ssize(*listed), images)) {
      throw InputError(fmt::format("{} has {} in class folders, but its list of training images names only {}.",
                                   root_.string(), count_of(images, "image"), with_commas(std::ssize(*listed))),
                       "List the others in val.txt, or name the list with data.train_split=FILE. To use all, add "
                       "data.layout=folders.");
    }
    for (const ListedFile other : all_.others) {
      const std::string_view name = base_name(all_.name(other));
      const bool is_binary = extension_of(name) == ".mat" || extension_of(name) == ".json";
      const bool divides = (is_binary || has_label_file_extension(name)) && names_a_division(name);
      const bool lists = is_binary && role_of(name) != Role::kNone && role_of(name) != Role::kTrain;
      if ((!divides && !lists) || all_.listing->path(*other) == train.index.labelling) continue;
      throw InputError(
          fmt::format("{} seems to divide the images into splits, in a form that Keel does not read.",
                      all_.listing->path(*other)),
          "Write the paths of the validation images into val.txt, one a line. Or add data.val_split=holdout, which "
          "holds a share of all images out.");
    }
  }

  /// The topmost folders, and the loose images, that are in no split's folder.
  [[nodiscard]] std::vector<std::string> folders_outside_splits() const {
    if (folders_.roles.empty() || folder_of(Role::kTrain) == nullptr) return {};
    const std::string& train = folder_of(Role::kTrain)->prefix;
    std::set<std::string_view> outside;
    for (const ListedFile image : all_.images) {
      const std::string_view path = all_.name(image);
      const auto holds = [&](const auto& split) { return path.starts_with(split.second.prefix); };
      if (std::ranges::any_of(folders_.images, holds) || validated_.contains(image)) continue;
      outside.insert(path.substr(0, path.find('/', std::ranges::mismatch(path, train).in1 - path.begin())));
    }
    return {outside.begin(), outside.end()};
  }

  void note_images_outside(Index& index) const {
    if (const std::vector<std::string> outside = folders_outside_splits(); !outside.empty()) {
      index.warnings.push_back(fmt::format("ignoring {} in {}: in no split", list_some(outside), root_.string()));
    }
    if (annotations_ > 0) {
      index.warnings.push_back(fmt::format("ignoring {} in {}: masks of other images, or the like",
                                           count_of(annotations_, "picture"), root_.string()));
    }
    if (!unlabelled_test_) return;
    index.warnings.push_back(fmt::format("ignoring {} in {}: without labels",
                                         count_of(std::ssize(unlabelled_test_->images), "test image"),
                                         unlabelled_test_->place()));
  }

  const fs::path& root_;
  const LayoutOptions& reading_;
  const DataSettings& data_;
  Selection all_;
  std::int64_t annotations_ = 0;
  /// It is made when it is first needed, since most data sets have no label file.
  std::optional<ImageFinder> made_finder_;
  std::function<const ImageFinder&()> finder_ = [this]() -> const ImageFinder& {
    return made_finder_ ? *made_finder_ : made_finder_.emplace(all_);
  };
  std::vector<LabelFile> files_;
  SplitFolders folders_;
  std::optional<ClassFolders> training_;
  ImageSet validated_;
  std::optional<Selection> unlabelled_test_;
};

}  // namespace

std::vector<Index> index_data_set(const fs::path& root, const LayoutOptions& reading) {
  const std::vector<std::string> beside =
      reading.ignores_labels ? std::vector<std::string>() : label_files_beside(root);
  std::vector<std::string> inputs = reading.inputs();
  inputs.insert(inputs.end(), beside.begin(), beside.end());
  return reading.cache.get(root, inputs, [&](Survey& survey) {
    const Tree tree = list_tree(root, reading.data, survey);
    Recogniser recogniser(root, tree.listing, reading);
    std::vector<Index> indices =
        reading.ignores_labels ? recogniser.without_labels() : recogniser.with_labels(beside, survey);
    for (Index& index : indices) index.stamp = tree.stamp;
    std::vector<std::string>& warnings = indices[indices[0].place.empty() ? 1 : 0].warnings;
    warnings.insert(warnings.end(), tree.warnings.begin(), tree.warnings.end());
    return indices;
  });
}

}  // namespace keel::data
