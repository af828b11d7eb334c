#include "data/sources/labels/label_split.h"

#include <spdlog/fmt/fmt.h>

#include <set>
#include <unordered_map>

#include "core/text.h"
#include "data/sources/index/build_index.h"
#include "data/sources/labels/label_lists.h"
#include "data/sources/labels/metadata.h"

namespace keel::data {
namespace {

/// "3 classes (cat, dog, fox)"
std::string classes_text(const std::vector<std::string>& names) {
  return fmt::format("{} ({})", count_of(std::ssize(names), "class", "classes"), list_some(names));
}

std::string classes_text(const Match& match) {
  std::set<std::string> labels;
  for (const Match::Pair& pair : match.pairs) {
    for (std::string& label : labels_in(pair.row->label)) labels.insert(std::move(label));
  }
  return classes_text(std::vector(labels.begin(), labels.end()));
}

/// How plainly its name says that the file has this split's labels, from 0 to 3.
int name_score(const LabelFile& file) {
  const std::string_view name = base_name(file.path);
  if (file.role == Role::kNone) return names_labels(name) ? 1 : 0;
  return names_labels(name) || is_split_name(without_extension(name)) ? 3 : 2;
}

class SplitLabeller {
 public:
  SplitLabeller(SplitImages split, const LayoutOptions& options) : split_(std::move(split)), options_(options) {}

  LabelledSplit label() {
    refuse_unreachable_images();
    if (has_samples() && !data_.labels) return checked({index_by_samples(split_.images.unwrapped())});
    const std::optional<ClassFolders> folders = find_folders();
    if (!split_.files.empty() || folders) split_.images.sort();  // shards without labels may repeat their keys
    images_ = split_.images.unwrapped();
    for (const LabelFile* file : split_.files) {
      if (file->has_labels) matches_.push_back(finder_.match(*file, split_.others));
    }
    if (const Match* required = required_match()) return by_file(*required);
    if (has_samples()) return checked({index_by_samples(images_)});
    if (folders && (are_plain(*folders) || data_.layout == "folders")) return by_folders(*folders);
    if (const Match* best = best_match()) {
      refuse_conflicting_files(*best);
      return by_file(*best);
    }
    if (!folders || folders->folders.size() == 1) {
      if (auto index = index_by_json_members(images_, options_)) return checked({*std::move(index)});
    }
    if (folders && !are_one_container(*folders)) return by_folders(*folders);
    refuse_without_labels();
  }

 private:
  [[nodiscard]] bool has_samples() const {
    return std::ranges::any_of(split_.images.images, [](FileRef image) { return image->label >= 0; });
  }

  /// A run on what is left would look like one on the data set.
  void refuse_unreachable_images() const {
    const FileSubset& images = split_.images;
    const std::int64_t dead = std::ssize(images.dead_links);
    const std::int64_t all = dead + std::ssize(images.images);
    if (options_.may_leave_out(dead, all)) return;
    throw InputError(fmt::format("{} of the {} of {} are dead links, such as {}.", with_commas(dead),
                                 count_of(all, "image"), place_, images.list->path(*images.dead_links.front())),
                     "Restore what they lead to, or leave them out with data.max_unlabelled=1.");
  }

  [[nodiscard]] std::optional<ClassFolders> find_folders() const {
    if (data_.layout == "label_files" || data_.label_column || data_.label_separator) return std::nullopt;
    const bool takes_all = options_.takes_every_folder;
    auto folders = ClassFolders::find(split_.images, takes_all ? 1 : data_.class_level, split_.training);
    if (folders && (takes_all || data_.layout == "folders") && folders->folders.size() > 1) folders->odd_name.clear();
    return folders;
  }

  /// The file that the user gave, or the map of an archive, whose numbers are not those of its folders.
  [[nodiscard]] const Match* required_match() const {
    for (const Match& match : matches_) {
      const bool is_map = images_.is_archived() && match.file->path.ends_with("_map.txt") && match.is_about_images();
      const bool is_given = match.file->path == data_.labels.value_or("") && match.file != split_.taken &&
                            (match.is_about_images() || split_.role == Role::kTrain);
      if (is_given || is_map) return &match;
    }
    return nullptr;
  }

  /// The best file looks like classes, is plainly named, and labels enough of the images, in that order.
  [[nodiscard]] auto rank(const Match& match) const {
    const auto labelled = std::ranges::count_if(match.pairs, [](const auto& pair) { return !pair.row->label.empty(); });
    const bool covers = options_.may_leave_out(std::ssize(images_.images) - labelled, std::ssize(images_.images));
    return std::tuple(match.groups_images() || match.file->problem.has_value(), name_score(*match.file), covers);
  }

  /// A table of the test images that lies elsewhere under any name is most often a model's answers.
  [[nodiscard]] bool may_label(const Match& match) const {
    const LabelFile& file = *match.file;
    const bool lies_elsewhere = split_.role == Role::kTest && !file.listed_as.starts_with(split_.images.prefix);
    const bool has_plain_column = file.problem || !file.guesses_column;
    return match.is_about_images() && (name_score(file) > 0 || (has_plain_column && !lies_elsewhere));
  }

  [[nodiscard]] const Match* best_match() const {
    const Match* best = nullptr;
    for (const Match& match : matches_) {
      if (may_label(match) && (best == nullptr || rank(match) > rank(*best))) best = &match;
    }
    return best;
  }

  void refuse_conflicting_files(const Match& best) const {
    std::unordered_map<FileRef, std::string_view> labels;
    for (const auto& [image, row] : best.pairs) labels[image] = row->label;
    for (const Match& other : matches_) {
      if (&other == &best || !may_label(other) || rank(other) != rank(best) || best.file->problem) continue;
      if (other.agrees_with([&](FileRef image) { return labels[image]; })) continue;
      throw UnclearLabels(
          fmt::format("{} has several label files: {} gives {}, and {} gives {}.", place_, best.file->path,
                      classes_text(best), other.file->path, classes_text(other)),
          fmt::format("Choose one with {}={}.", key_of(split_.role), shell_word(base_name(best.file->path))));
    }
  }

  /// Whether the folders are classes beyond doubt. A single one is, if the training images have it too.
  [[nodiscard]] bool are_plain(const ClassFolders& folders) const {
    if (folders.are_nested || !folders.odd_name.empty()) return false;
    return folders.folders.size() > 1 ||
           (split_.training != nullptr && split_.training->has_folder(folders.folders[0]));
  }

  /// Test images often lie in one folder, such as test/unknown, only because loaders ask for one.
  [[nodiscard]] bool are_one_container(const ClassFolders& folders) const {
    return folders.folders.size() == 1 && !folders.are_nested &&
           (!folders.odd_name.empty() || is_split_name(folders.folders.front()) || split_.role == Role::kTest);
  }

  void refuse_unclear_folders(const ClassFolders& folders) const {
    if (!folders.odd_name.empty()) {
      throw UnclearLabels(
          fmt::format("the folders of {} would give {}, but {} does not look like a class.", place_,
                      classes_text(folders.classes()), folders.odd_name),
          "If it is one, add data.layout=folders. If not, move it out, or give a label file with data.labels=FILE.");
    }
    if (!folders.are_nested) return;
    ClassFolders inner = folders;
    inner.level = 2;
    throw UnclearLabels(fmt::format("the folders of {} give {}, and those inside them give {}.", folders.top.place(),
                                    classes_text(folders.classes()), classes_text(inner.classes())),
                        "Add data.class_level=1 for the first or data.class_level=2 for the second, or give data.root "
                        "one of the outer folders.");
  }

  [[nodiscard]] bool agrees_with_folders(const Match& match, const ClassFolders& folders) const {
    const auto class_of = [&](FileRef image) { return folders.class_of(image); };
    const LabelFile& file = *match.file;
    if (match.agrees_with(class_of)) return true;
    if (file.text.empty()) return false;
    return std::ranges::any_of(file.columns, [&](const std::string& column) {
      return finder_.match(LabelFile::read(file.path, file.text, column), split_.others).agrees_with(class_of);
    });
  }

  /// Whether the file has classes that are not the folders. Row numbers, captions and the boxes of one class are none.
  [[nodiscard]] bool offers_other_classes(const Match& match, const ClassFolders& folders) const {
    if (!match.is_about_images() || match.file == split_.taken) return false;
    const auto class_of = [&](const Match::Pair& pair) { return folders.class_of(pair.image); };
    const bool spans_folders =
        std::ranges::adjacent_find(match.pairs, std::not_equal_to(), class_of) != match.pairs.end();
    return spans_folders && (match.groups_images() || !match.file->text.empty()) &&
           !agrees_with_folders(match, folders);
  }

  /// Whether the file has the classes of the folders, but numbers them in another order.
  [[nodiscard]] bool numbers_folders_otherwise(const Match& match, const ClassFolders& folders) const {
    if (!match.is_about_images() || match.file->problem || match.file == split_.taken) return false;
    const std::vector<std::string> classes = folders.classes();
    const auto is_moved = [&](const Match::Pair& pair) {
      const std::optional<std::int32_t> number = class_number(pair.row->label);
      return number && (*number >= std::ssize(classes) || classes[*number] != folders.class_of(pair.image));
    };
    return std::ranges::any_of(match.pairs, is_moved) && agrees_with_folders(match, folders);
  }

  [[nodiscard]] LabelledSplit by_folders(const ClassFolders& folders) const {
    refuse_unclear_folders(folders);
    for (const FileRef link : folders.top.dead_links) {
      if (folders.top.name(link).find_first_of("./") != std::string_view::npos) continue;
      throw InputError(folders.top.list->path(*link) + " is a dead link, where a class would be.",
                       "Restore what it leads to, or remove it.");
    }
    for (const Match& match : matches_) {
      if (options_.takes_every_folder) break;
      if (split_.needs_numbers && numbers_folders_otherwise(match, folders)) return by_file(match);
      if (!offers_other_classes(match, folders)) continue;
      const LabelFile& file = *match.file;
      const bool is_in_doubt = !file.text.empty() && file.classes.empty();
      throw UnclearLabels(
          fmt::format("the folders of {} give {}, but {} {}.", place_, classes_text(folders.classes()), file.path,
                      is_in_doubt ? "names the same images, with the columns " + list_some(file.columns, 8)
                                  : "gives " + classes_text(match)),
          fmt::format("Add data.layout=folders for the first, or {} for the second.",
                      is_in_doubt ? "data.label_column=NAME" : "data.layout=label_files"));
    }
    return checked({index_by_folders(split_.images, folders, empty_class_folders(folders))});
  }

  /// The folders with nothing in them. A folder of other files, such as annotations, is no class.
  [[nodiscard]] std::vector<std::string> empty_class_folders(const ClassFolders& folders) const {
    const FileSubset& top = folders.top;
    std::set<std::string_view> names;
    for (const std::string_view folder : top.list->folders) {
      if (!split_.fills_folder || folders.level > 1 || !folder.starts_with(top.prefix)) continue;
      const std::string_view name = folder.substr(top.prefix.size());
      if (!name.empty()) names.insert(name.substr(0, name.find('/')));
    }
    for (const std::string& name : folders.folders) names.erase(name);
    for (const FileRef other : top.others) {
      if (!options_.takes_every_folder) names.erase(top.name(other).substr(0, top.name(other).find('/')));
    }
    return {names.begin(), names.end()};
  }

  [[nodiscard]] LabelledSplit by_file(const Match& match) const {
    return checked({index_by_label_file(images_, match), match});
  }

  /// Refuses labels that leave out more images than data.max_unlabelled allows.
  [[nodiscard]] LabelledSplit checked(LabelledSplit labelled) const {
    const Index& index = labelled.index;
    const std::int64_t images = std::ssize(split_.images.images);
    const std::int64_t left_out = images - index.size();
    if (index.size() == 0) {
      throw NoLabels(fmt::format("{} labels no image of {}.", index.labelled_by, place_),
                     "Add their classes, or give them a label file that is named after their split.");
    }
    if (options_.may_leave_out(left_out, images)) return labelled;
    const auto example = std::ranges::find_if(index.skipped, has_image_extension);
    throw InputError(
        fmt::format("{} of the {} of {} get no class from {}{}.", with_commas(left_out), count_of(images, "image"),
                    place_, index.labelled_by, example == index.skipped.end() ? "" : ", such as " + *example),
        fmt::format("Label them, or leave them out with data.max_unlabelled={:g}.{}",
                    std::ceil(100 * static_cast<double>(left_out) / static_cast<double>(images)) / 100,
                    labelled.match ? labelled.match->file->advice_on_missing_labels() : ""));
  }

  [[noreturn]] void refuse_without_labels() const {
    for (const Match& match : matches_) {
      const LabelFile& file = *match.file;
      const bool is_meant = file.role != Role::kNone || (name_score(file) > 0 && split_.role != Role::kTest);
      if (is_meant && match.elsewhere == 0) match.throw_any_problem();
    }
    const FileList& list = *split_.images.list;
    for (const FileList::Entry& entry : list.entries) {
      if (extension_of(list.name(entry)) != ".parquet") continue;
      throw NoLabels(fmt::format("{} has images, but none in a class folder, and no label file in text.", place_),
                     fmt::format("If {} has their classes, save it as CSV. If it has their paths too, you can instead "
                                 "name that column with data.image_column.",
                                 list.path(entry)));
    }
    const bool trains = split_.role == Role::kTrain;
    throw NoLabels(
        fmt::format("{} has images, but none in a class folder, and no label file.", place_),
        fmt::format("Put {} beside them, with an image and its class on each line{}, or name one with "
                    "data.labels=FILE. Or give each class a folder, as in cat/1.jpg.",
                    trains ? "labels.csv" : "val.txt", trains ? "" : " (for ImageNet, Kaggle's LOC_val_solution.csv)"));
  }

  SplitImages split_;
  const LayoutOptions& options_;
  const DataSettings& data_ = options_.data;
  std::string place_ = split_.images.place();
  /// The images of the split, under the names that the index has for them.
  FileSubset images_;
  ImageFinder finder_{images_};
  std::vector<Match> matches_;
};

}  // namespace

LabelledSplit label_split(SplitImages split, const LayoutOptions& options) {
  return SplitLabeller(std::move(split), options).label();
}

}  // namespace keel::data
