#include "data/sources/labels/label_choice.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "core/text.h"
#include "data/sources/labels/labelling.h"
#include "data/sources/split_folders.h"

namespace keel::data {
namespace {

/// "3 classes (cat, dog, fox)"
std::string classes_text(const Match& match) {
  std::set<std::string> labels;
  for (const Match::Pair& pair : match.pairs) labels.insert(pair.row->label);
  labels.erase("");
  return fmt::format("{} ({})", count_of(std::ssize(labels), "class", "classes"),
                     list_some({labels.begin(), labels.end()}));
}

class LabelChoice {
 public:
  LabelChoice(SplitImages split, const LayoutOptions& reading)
      : split_(std::move(split)), reading_(reading), data_(reading.data), place_(split_.images.place()) {}

  LabelledSplit choose() && {
    refuse_unreachable_images();
    if (split_.images.has_own_labels() && !data_.labels) return checked({label_by_samples(as_named(split_.images))});
    if (data_.layout != "label_files" && !data_.label_column) find_folders();
    if (!split_.files.empty() || folders_) split_.images.sort();  // shards without labels may repeat their keys
    match_files();
    if (const Match* binding = binding_match()) return by_file(*binding);
    if (split_.images.has_own_labels()) return checked({label_by_samples(named_)});

    const Match* best = best_match();
    if (folders_ && (are_plain(*folders_) || data_.layout == "folders")) return by_folders(*folders_);
    if (best != nullptr) {
      refuse_rivals(*best);
      return by_file(*best);
    }
    if (folders_ && !are_one_container(*folders_)) return by_folders(*folders_);
    refuse_without_labels();
  }

 private:
  /// A run on what is left would look like one on the data set.
  void refuse_unreachable_images() const {
    const Selection& images = split_.images;
    const auto refuse_above_share = [&](const std::vector<ListedFile>& files, const char* kind,
                                        const std::string& fix) {
      const std::int64_t all = std::ssize(files) + std::ssize(images.images);
      if (reading_.may_leave_out(std::ssize(files), all)) return;
      throw InputError(fmt::format("{} of the {} of {} are {}, such as {}.", with_commas(std::ssize(files)),
                                   count_of(all, "image"), place_, kind, images.listing->path(*files.front())),
                       fix + ", or leave them out with data.max_unlabelled=1.");
    };
    std::vector<ListedFile> unread = images.others;
    std::erase_if(unread, [&](ListedFile file) { return !has_other_image_extension(images.name(file)); });
    refuse_above_share(unread, "in a format that Keel does not read", "Convert them to JPEG or PNG");
    refuse_above_share(images.dead_links, "dead links", "Restore what they lead to");
  }

  void find_folders() {
    folders_ = ClassFolders::find(split_.images, reading_.takes_every_folder ? 1 : data_.class_level, split_.training);
    if (folders_ && (reading_.takes_every_folder || data_.layout == "folders") && folders_->folders.size() > 1) {
      folders_->odd_name.clear();
    }
  }

  void match_files() {
    named_ = as_named(split_.images);
    if (split_.files.empty()) return;
    const ImageFinder finder(named_);
    for (const LabelFile* file : split_.files) {
      if (file->has_labels) matches_.push_back(match_rows(*file, named_, finder, split_.others));
    }
  }

  /// The file that the user gave, or the map of an archive, whose numbers are not those of its folders.
  [[nodiscard]] const Match* binding_match() const {
    for (const Match& match : matches_) {
      const bool is_map = named_.is_archived() && match.file->path.ends_with("_map.txt") && match.is_about_them();
      const bool is_given = match.file->path == data_.labels.value_or("") && match.file != split_.taken &&
                            (match.is_about_them() || split_.role == Role::kTrain);
      if (is_given || is_map) return &match;
    }
    return nullptr;
  }

  [[nodiscard]] bool covers(const Match& match) const {
    const auto labelled = std::ranges::count_if(match.pairs, [](const auto& pair) { return !pair.row->label.empty(); });
    return reading_.may_leave_out(std::ssize(named_.images) - labelled, std::ssize(named_.images));
  }

  /// How plainly its name says that the file is this split's.
  [[nodiscard]] static int plainness(const LabelFile& file) {
    const std::string_view name = base_name(file.path);
    if (file.role == Role::kNone) return names_labels(name) ? 1 : 0;
    return names_labels(name) || is_split_name(without_extension(name)) ? 3 : 2;
  }

  [[nodiscard]] auto rank(const Match& match) const {
    return std::tuple(match.groups_images() || match.file->problem.has_value(), plainness(*match.file), covers(match));
  }

  /// A table of the test images that lies elsewhere under any name is most often a model's answers.
  [[nodiscard]] bool may_label(const Match& match) const {
    const LabelFile& file = *match.file;
    if (split_.role == Role::kTest && plainness(file) == 0 && !file.listed_as.starts_with(split_.images.prefix)) {
      return false;
    }
    return match.is_about_them() && (plainness(file) > 0 || file.problem || !file.guesses_column);
  }

  [[nodiscard]] const Match* best_match() const {
    const Match* best = nullptr;
    for (const Match& match : matches_) {
      if (may_label(match) && (best == nullptr || rank(match) > rank(*best))) best = &match;
    }
    return best;
  }

  void refuse_rivals(const Match& best) const {
    std::unordered_map<ListedFile, std::string_view> labels;
    for (const auto& [image, row] : best.pairs) labels[image] = row->label;
    for (const Match& other : matches_) {
      if (&other == &best || !may_label(other) || rank(other) != rank(best) || best.file->problem) continue;
      if (other.agrees_with([&](ListedFile image) { return labels[image]; })) continue;
      throw UnclearLabels(
          fmt::format("{} has several label files: {} gives {}, and {} gives {}.", place_, best.file->path,
                      classes_text(best), other.file->path, classes_text(other)),
          fmt::format("Choose one with {}={}.", key_of(split_.role), shell_word(base_name(best.file->path))));
    }
  }

  [[nodiscard]] bool has_known_class(const ClassFolders& folders) const {
    return split_.training != nullptr && split_.training->has_folder(folders.folders.front());
  }
  [[nodiscard]] bool are_plain(const ClassFolders& folders) const {
    return !folders.are_groups && folders.odd_name.empty() && (folders.folders.size() > 1 || has_known_class(folders));
  }
  /// Test images often lie in one folder, such as test/unknown, only because loaders ask for one.
  [[nodiscard]] bool are_one_container(const ClassFolders& folders) const {
    return folders.folders.size() == 1 && !folders.are_groups &&
           (!folders.odd_name.empty() || is_split_name(folders.folders.front()) || split_.role == Role::kTest);
  }

  void refuse_unclear_folders(const ClassFolders& folders) const {
    if (!folders.odd_name.empty()) {
      throw UnclearLabels(
          fmt::format("the folders of {} would give {}, but {} does not look like a class.", place_, folders.text(),
                      folders.odd_name),
          "If it is one, add data.layout=folders. If not, move it out, or give a label file with data.labels=FILE.");
    }
    if (!folders.are_groups) return;
    ClassFolders inner = folders;
    inner.level = 2;
    throw UnclearLabels(fmt::format("the folders of {} give {}, and those inside them give {}.", folders.top.place(),
                                    folders.text(), inner.text()),
                        "Add data.class_level=1 for the first or data.class_level=2 for the second, or give data.root "
                        "one of the outer folders.");
  }

  [[nodiscard]] bool agrees_with_folders(const Match& match, const ClassFolders& folders) const {
    const auto class_of = [&](ListedFile image) { return folders.class_of(image); };
    const LabelFile& file = *match.file;
    if (file.text.empty()) return match.agrees_with(class_of);
    const ImageFinder finder(named_);
    return std::ranges::any_of(file.columns, [&](const std::string& column) {
      const LabelFile again = LabelFile::read(file.path, file.text, column);
      return match_rows(again, named_, finder, split_.others).agrees_with(class_of);
    });
  }

  /// Not row numbers, captions, or the boxes of one class.
  [[nodiscard]] bool offers_other_classes(const Match& match, const ClassFolders& folders) const {
    if (!match.is_about_them() || match.file == split_.taken) return false;
    const auto class_of = [&](const Match::Pair& pair) { return folders.class_of(pair.image); };
    const bool spans_folders =
        std::ranges::adjacent_find(match.pairs, std::not_equal_to(), class_of) != match.pairs.end();
    return spans_folders && (match.groups_images() || !match.file->text.empty()) &&
           !agrees_with_folders(match, folders);
  }

  [[nodiscard]] bool numbers_folders_otherwise(const Match& match, const ClassFolders& folders) const {
    if (!match.is_about_them() || match.file->problem || match.file == split_.taken) return false;
    const std::vector<std::string> classes = folders.classes();
    const auto is_moved = [&](const Match::Pair& pair) {
      const std::optional<std::int32_t> number = class_number(pair.row->label);
      return number && (*number >= std::ssize(classes) || classes[*number] != folders.class_of(pair.image));
    };
    return std::ranges::any_of(match.pairs, is_moved) && agrees_with_folders(match, folders);
  }

  [[nodiscard]] LabelledSplit by_folders(const ClassFolders& folders) const {
    refuse_unclear_folders(folders);
    for (const ListedFile link : folders.top.dead_links) {
      if (folders.top.name(link).find_first_of("./") != std::string_view::npos) continue;
      throw InputError(folders.top.listing->path(*link) + " is a dead link, where a class would be.",
                       "Restore what it leads to, or remove it.");
    }
    for (const Match& match : matches_) {
      if (reading_.takes_every_folder) break;
      if (split_.needs_numbers && numbers_folders_otherwise(match, folders)) return by_file(match);
      if (!offers_other_classes(match, folders)) continue;
      const LabelFile& file = *match.file;
      const bool is_in_doubt = !file.text.empty();
      throw UnclearLabels(
          fmt::format("the folders of {} give {}, but {} {}.", place_, folders.text(), file.path,
                      is_in_doubt ? "names the same images, with the columns " + list_some(file.columns, 8)
                                  : "gives " + classes_text(match)),
          fmt::format("Add data.layout=folders for the first, or {} for the second.",
                      is_in_doubt ? "data.label_column=NAME" : "data.layout=label_files"));
    }
    return checked({label_by_folders(split_.images, folders, empty_class_folders(folders))});
  }

  /// Those with nothing in them. One of other files, such as annotations, is no class.
  [[nodiscard]] std::vector<std::string> empty_class_folders(const ClassFolders& folders) const {
    const Selection& top = folders.top;
    std::set<std::string_view> names;
    for (const std::string_view folder : top.listing->folders) {
      if (!split_.fill_folder || folders.level > 1 || !folder.starts_with(top.prefix)) continue;
      const std::string_view name = folder.substr(top.prefix.size());
      if (!name.empty()) names.insert(name.substr(0, name.find('/')));
    }
    for (const std::string& name : folders.folders) names.erase(name);
    for (const ListedFile other : top.others) {
      if (!reading_.takes_every_folder) names.erase(top.name(other).substr(0, top.name(other).find('/')));
    }
    return {names.begin(), names.end()};
  }

  [[nodiscard]] LabelledSplit by_file(const Match& match) const {
    return checked({label_by_file(named_, match), match});
  }

  [[nodiscard]] LabelledSplit checked(LabelledSplit labelled) const {
    const Index& index = labelled.index;
    const std::int64_t images = std::ssize(split_.images.images);
    const std::int64_t left_out = images - index.size();
    if (index.size() == 0) {
      throw NoLabels(fmt::format("{} labels no image of {}.", index.labelling, place_),
                     "Add their classes, or give them a label file that is named after their split.");
    }
    if (reading_.may_leave_out(left_out, images)) return labelled;
    const auto example = std::ranges::find_if(index.skipped, has_image_extension);
    throw InputError(
        fmt::format("{} of the {} of {} get no class from {}{}.", with_commas(left_out), count_of(images, "image"),
                    place_, index.labelling, example == index.skipped.end() ? "" : ", such as " + *example),
        fmt::format(
            "Label them, or leave them out with data.max_unlabelled={:g}.{}",
            std::ceil(100 * static_cast<double>(left_out) / static_cast<double>(images)) / 100,
            labelled.match ? " If a label such as NA or -1 is a class, list all classes in a classes.txt." : ""));
  }

  [[noreturn]] void refuse_without_labels() const {
    for (const Match& match : matches_) {
      const LabelFile& file = *match.file;
      const bool is_meant = file.role != Role::kNone || (plainness(file) > 0 && split_.role != Role::kTest);
      if (!is_meant || match.elsewhere > 0) continue;
      if (const auto& problem = file.problem ? file.problem : match.problem) throw InputError(*problem);
    }
    const bool trains = split_.role == Role::kTrain;
    throw NoLabels(
        fmt::format("{} has images, but none in a class folder, and no label file.", place_),
        fmt::format("Put {} beside them, with an image and its class on each line{}, or name one with "
                    "data.labels=FILE. Or give each class a folder, as in cat/1.jpg.",
                    trains ? "labels.csv" : "val.txt", trains ? "" : " (for ImageNet, Kaggle's LOC_val_solution.csv)"));
  }

  SplitImages split_;
  const LayoutOptions& reading_;
  const DataSettings& data_;
  std::string place_;
  std::optional<ClassFolders> folders_;
  Selection named_ = split_.images.only([](ListedFile) { return false; });
  std::vector<Match> matches_;
};

}  // namespace

LabelledSplit label_split(SplitImages split, const LayoutOptions& reading) {
  return LabelChoice(std::move(split), reading).choose();
}

Selection as_named(const Selection& images) {
  if (!images.is_archived()) return images;
  const Folder tree = images.tree();
  std::string path;
  for (const Folder* at = &tree; at->own == 0 && at->children.size() == 1;) {
    const auto& [name, only] = *at->children.begin();
    if (only.children.empty()) break;
    path += std::string(name) + "/";
    at = &only;
  }
  return images.within(path);
}

}  // namespace keel::data
