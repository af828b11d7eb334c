// Every setting, declared once. Parsing, overrides, checks, help and the dump all walk `fields`.
// The defaults are those of the preset vrwkv7_tiny.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace keel {

/// What a setting accepts beyond its type. In a list, the bounds hold for each item.
struct Rule {
  std::optional<double> min;
  std::optional<double> above;
  std::optional<double> max;
  std::optional<double> below;
  std::vector<std::string_view> one_of;
  /// The word for an empty optional.
  std::string_view unset = "null";
  /// Changes a run's result by rounding at most, so a resumed run may differ in it.
  bool neutral = false;
};

struct ImageSize {
  std::int64_t height = 0;
  std::int64_t width = 0;

  bool operator==(const ImageSize&) const = default;
};

/// Typed as 4GiB, 4 GB, 1.5g or plain bytes.
struct ByteSize {
  std::int64_t bytes = 0;

  bool operator==(const ByteSize&) const = default;
};

using OptionValue =
    std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>>;

/// A setting that belongs to one architecture. Users know it as the key `model.NAME`.
struct Option {
  std::string name;
  /// Its type is the option's type.
  OptionValue default_value;
  std::string help;
  Rule rule;
};

struct ModelSettings {
  std::string arch = "vrwkv7";
  ImageSize image_size{.height = 224, .width = 224};
  std::int64_t patch_size = 16;
  std::int64_t width = 192;
  std::int64_t depth = 12;
  std::int64_t head_size = 32;
  bool key_norm = true;
  bool post_norm = false;
  std::optional<double> layer_scale;
  double drop_path = 0.1;
  std::optional<std::int64_t> classes;
  std::optional<std::filesystem::path> weights;
  bool from_best = false;
  bool from_ema = false;
  std::int64_t registers = 0;
  bool mask_token = false;
  bool class_position = true;
  std::string mlp = "gelu";
  std::string pool = "class";
  std::string position_resize = "antialias";
  double norm_eps = 1e-6;
  bool needs_weights = false;
  std::optional<std::int64_t> mlp_width;
  bool class_token = true;
  bool pre_norm = false;
  std::string positions = "learned";
  std::vector<double> rope_periods;
  std::optional<std::string> without_bias;
  std::string partial_patches = "pad";
  /// The options that are set, by name, as text: {"depths", "2,2,9,2"}.
  std::map<std::string, std::string> options;
  bool even_drop_path = false;
  bool multi_label = false;

  /// The value of an option of `arch`, or its default. `T` is the declared type. Throws Error if there is none.
  template <class T>
  [[nodiscard]] T option(const std::string& name) const {
    return std::get<T>(option_value(name));
  }
  [[nodiscard]] OptionValue option_value(const std::string& name) const;

  static void fields(auto& self, auto&& field) {
    field("arch", self.arch,
          "The backbone: vit, vmamba, vrwkv4, vrwkv6, vrwkv7, or vit_rwkv7, a ViT with RWKV7 for attention", {});
    field("image_size", self.image_size, "Input size in pixels: one side, or [height, width]",
          {.min = 1, .max = 16384});
    field("patch_size", self.patch_size, "Side of a patch in pixels", {.min = 1, .max = 1024});
    field("width", self.width, "Channels per token", {.min = 1, .max = 65536});
    field("depth", self.depth, "Number of layers", {.min = 1, .max = 1024});
    field("head_size", self.head_size, "Channels per head; 32 or 64 in VRWKV", {.min = 1, .max = 65536});
    field("key_norm", self.key_norm,
          "VRWKV: an extra norm in the channel mix, and in the spatial mix of VRWKV4 and VRWKV6", {});
    field("post_norm", self.post_norm, "VRWKV4, VRWKV6: normalise each branch's output instead of its input", {});
    field("layer_scale", self.layer_scale, "ViT, VRWKV4, VRWKV6: initial value of a learned scale on each branch",
          {.above = 0});
    field("registers", self.registers, "ViT: extra tokens without a position", {.min = 0, .max = 1024});
    field("mask_token", self.mask_token, "ViT: keep a token for masked patches among the weights, as DINOv2 does", {});
    field("class_token", self.class_token, "ViT: the sequence begins with a class token; SigLIP has none", {});
    field("class_position", self.class_position, "ViT: the position table has rows for the class token too", {});
    field("mlp", self.mlp, "ViT: the channel mix", {.one_of = {"gelu", "gelu_tanh", "quick_gelu", "swiglu"}});
    field("mlp_width", self.mlp_width, "ViT: hidden channels of the MLP; auto is 4 times the width, or 8/3 for swiglu",
          {.min = 1, .max = 1048576, .unset = "auto"});
    field("pool", self.pool,
          "ViT: the head reads the class token, the mean patch, both joined, DeiT's two tokens with a head each, "
          "SigLIP's attention pooling, or the mean patch taken after the final norm or without one",
          {.one_of = {"class", "mean", "class_mean", "distilled", "attention", "normed_mean", "raw_mean"}});
    field("positions", self.positions, "ViT: a learned position table, or DINOv3's rotary positions",
          {.one_of = {"learned", "rope"}});
    field("rope_periods", self.rope_periods,
          "ViT: the rotary periods, one for every 4 channels of a head; if empty, they rise from 1 towards 100",
          {.min = 1e-6, .max = 1e30});
    field("position_resize", self.position_resize,
          "ViT: resize the position table as timm does, as Hugging Face does, or as DINOv2 does",
          {.one_of = {"antialias", "plain", "offset"}});
    field("pre_norm", self.pre_norm, "ViT: an extra norm before the first layer, as in CLIP", {});
    field("without_bias", self.without_bias, "ViT: the layers that have no bias, of patch, q, k, v, proj and mlp", {});
    field("partial_patches", self.partial_patches, "ViT: pixels beyond the last whole patch are padded or dropped",
          {.one_of = {"pad", "drop"}});
    field("norm_eps", self.norm_eps, "ViT: added to the variance in each norm", {.above = 0, .max = 1});
    field("drop_path", self.drop_path, "Chance that an image skips a branch of the last layer; 0 in the first",
          {.min = 0, .below = 1});
    field("even_drop_path", self.even_drop_path, "Every layer has the chance model.drop_path, as in DeiT-III", {});
    field("multi_label", self.multi_label, "Each class is a yes or no of its own; the training data decides this", {});
    field("classes", self.classes, "Outputs of the classifier; unset, as many as the data has", {.min = 1, .max = 1e7});
    field("weights", self.weights, "Run folder, weights file, Hugging Face folder or hf:OWNER/NAME to start from", {});
    field("needs_weights", self.needs_weights,
          "Refuse to start without model.weights, as a recipe for fine-tuning does", {.neutral = true});
    field("from_best", self.from_best, "Take the best checkpoint of model.weights, as --best does", {});
    field("from_ema", self.from_ema, "Take the moving average of model.weights, as --ema does", {});
  }
};

struct DataSettings {
  std::optional<std::filesystem::path> root;
  std::optional<std::int64_t> workers;
  std::optional<double> crop_ratio;
  std::string interpolation = "bicubic";
  std::array<double, 3> mean{0.485, 0.456, 0.406};
  std::array<double, 3> std{0.229, 0.224, 0.225};
  bool exif = true;
  double holdout = 0.1;
  double max_damaged = 0.01;
  std::int64_t synthetic_images = 100000;
  std::optional<std::filesystem::path> labels;
  std::optional<std::filesystem::path> index_folder;
  bool ignore_labels = false;
  std::string fit = "auto";
  std::string alpha = "blend";
  std::vector<double> levels;
  std::string layout = "auto";
  std::optional<std::int64_t> class_level;
  std::optional<std::string> train_split;
  std::optional<std::string> val_split;
  std::optional<std::string> label_column;
  double max_unlabelled = 0.05;
  bool score_seen = false;
  std::string crop_rounding = "even";
  std::optional<std::string> image_column;
  std::optional<std::string> label_separator;
  bool balance = false;
  std::string empty_cells = "missing";

  static void fields(auto& self, auto&& field) {
    field("root", self.root,
          "Folder, archive or Parquet file of the data set, hf:OWNER/NAME, or `synthetic` for random images",
          {.neutral = true});
    field("layout", self.layout, "Whether folders or label files give the classes; auto takes the one that fits",
          {.one_of = {"auto", "folders", "label_files"}, .neutral = true});
    field("class_level", self.class_level, "Where class folders are nested: the level that names the class, from 1",
          {.min = 1, .max = 16, .unset = "auto", .neutral = true});
    field("train_split", self.train_split,
          "The folder, label file or Parquet split of the training images, or . for all",
          {.unset = "auto", .neutral = true});
    field("val_split", self.val_split, "The folder, label file or Parquet split of the validation images, or holdout",
          {.unset = "auto", .neutral = true});
    field("label_column", self.label_column,
          "The name or the number of the column of classes, or the names of the columns of 0 and 1",
          {.unset = "auto", .neutral = true});
    field("image_column", self.image_column, "The name of the column of images in a Parquet file",
          {.unset = "auto", .neutral = true});
    field("label_separator", self.label_separator,
          "What parts several labels in a cell: any text, space, never, or rows if each has a row of its own",
          {.unset = "auto", .neutral = true});
    field("empty_cells", self.empty_cells,
          "Where cells hold lists of labels: an empty one is a missing value, or an image with none of the classes",
          {.one_of = {"missing", "no_class"}, .neutral = true});
    field("balance", self.balance, "Sample all classes equally often, however many images each has", {});
    field("max_unlabelled", self.max_unlabelled, "Greatest share of a split that may lack its label or its file",
          {.min = 0, .max = 1, .neutral = true});
    field("score_seen", self.score_seen, "Also score images that the weights were trained on", {.neutral = true});
    field("workers", self.workers,
          "Threads that decode and augment in each rank; auto is its share of the cores, less two with a GPU, up to 16",
          {.min = 0, .max = 512, .unset = "auto", .neutral = true});
    field("crop_ratio", self.crop_ratio,
          "Share of the shorter side that evaluation keeps; auto is 0.875, or 1 for long images and tiny inputs",
          {.min = 0.1, .max = 1, .unset = "auto"});
    field("crop_rounding", self.crop_rounding,
          "A centre crop with an odd margin rounds its offset as torchvision does, or as Hugging Face does",
          {.one_of = {"even", "down"}});
    field("fit", self.fit, "How an image of another shape fits the model: cropped or stretched; auto looks at the data",
          {.one_of = {"auto", "crop", "stretch"}});
    field("interpolation", self.interpolation, "Resize filter; random draws one per image, and evaluates bilinear",
          {.one_of = {"bicubic", "bilinear", "random"}});
    field("mean", self.mean, "Subtracted from red, green and blue, on a scale of 0 to 1", {.min = 0, .max = 1});
    field("std", self.std, "Divides red, green and blue after that", {.above = 0, .max = 1e3});
    field("exif", self.exif, "Turn images as their EXIF orientation says", {});
    field("alpha", self.alpha, "Transparent pixels are blended onto mid-grey, or keep the colour that is stored",
          {.one_of = {"blend", "ignore"}});
    field("levels", self.levels,
          "The values of black and white in images of more than 8 bits; if empty, they are measured on the data", {});
    field("holdout", self.holdout, "Share of the images kept for validation when data.root has no splits",
          {.min = 0, .below = 1});
    field("max_damaged", self.max_damaged,
          "Training, evaluation and packing stop when more than this share of the images cannot be read",
          {.min = 0, .max = 1, .neutral = true});
    field("synthetic_images", self.synthetic_images, "Images in an epoch of `synthetic`", {.min = 1, .max = 1e9});
    field("labels", self.labels, "Label file of validation images without class folders; auto looks beside them",
          {.unset = "auto", .neutral = true});
    field("ignore_labels", self.ignore_labels,
          "In a distillation: take every training image, whatever its folder, and do not evaluate", {});
    field("index_folder", self.index_folder, "Where indices and decompressed tars are kept; auto is the user's cache",
          {.unset = "auto", .neutral = true});
  }
};

struct AugmentSettings {
  bool enabled = true;
  std::array<double, 2> crop_area{0.08, 1.0};
  std::array<double, 2> crop_aspect{3.0 / 4.0, 4.0 / 3.0};
  std::int64_t pad = 4;
  double flip = 0.5;
  std::optional<std::string> rand_augment = "rand-m9-mstd0.5-inc1";
  double color_jitter = 0.4;
  double erase = 0.25;
  std::string erase_mode = "pixel";
  std::int64_t erase_count = 1;
  double mixup = 0.8;
  double cutmix = 1.0;
  std::vector<double> cutmix_sides;
  double mix_chance = 1.0;
  double cutmix_chance = 0.5;
  std::string mix_mode = "batch";
  std::int64_t repeats = 1;
  bool relative_aspect = true;
  bool three_augment = false;

  static void fields(auto& self, auto&& field) {
    field("enabled", self.enabled, "false trains on the evaluation transform", {});
    field("crop_area", self.crop_area, "Least and greatest share of the image in a random crop",
          {.above = 0, .max = 1});
    field("crop_aspect", self.crop_aspect, "Least and greatest width over height of a random crop",
          {.min = 0.01, .max = 100});
    field("relative_aspect", self.relative_aspect,
          "crop_aspect multiplies the shape of what evaluation sees; false, that of a square", {});
    field("pad", self.pad, "Inputs up to 32 pixels are shifted by up to this many pixels instead of cropped",
          {.min = 0, .max = 32});
    field("flip", self.flip, "Chance of a horizontal flip", {.min = 0, .max = 1});
    field("rand_augment", self.rand_augment, "RandAugment, in timm's syntax; none turns it off", {});
    field("three_augment", self.three_augment,
          "In place of RandAugment, DeiT-III's grey, solarisation or blur, and then colour jitter", {});
    field("color_jitter", self.color_jitter,
          "Without RandAugment: how far the factors of brightness, contrast and saturation stray from 1",
          {.min = 0, .max = 10});
    field("erase", self.erase, "Chance of random erasing", {.min = 0, .max = 1});
    field("erase_mode", self.erase_mode, "What fills an erased box: noise, one random colour, or the mean colour",
          {.one_of = {"pixel", "rand", "const"}});
    field("erase_count", self.erase_count, "Boxes in an erased image, which share the area", {.min = 1, .max = 100});
    field("mixup", self.mixup, "Mixup's alpha; 0 turns it off", {.min = 0, .max = 1e3});
    field("cutmix", self.cutmix, "CutMix's alpha; 0 turns it off", {.min = 0, .max = 1e3});
    field("cutmix_sides", self.cutmix_sides,
          "Least and greatest share of each side in CutMix's box; if given, it turns CutMix on and replaces its alpha",
          {.min = 0, .max = 1});
    field("mix_chance", self.mix_chance, "Chance of Mixup or CutMix", {.min = 0, .max = 1});
    field("cutmix_chance", self.cutmix_chance, "Chance that it is CutMix, when both are on", {.min = 0, .max = 1});
    field("mix_mode", self.mix_mode, "Whether mixing is drawn once per batch, per pair or per image",
          {.one_of = {"batch", "pair", "elem"}});
    field("repeats", self.repeats, "Repeated augmentation: an epoch shows fewer images, each this many times in a row",
          {.min = 1, .max = 1000});
  }
};

struct OptimizerSettings {
  std::string name = "adamw";
  double lr = 5e-4;
  std::optional<std::int64_t> lr_reference_batch = 512;
  double weight_decay = 0.05;
  bool decay_embeddings = false;
  std::optional<double> clip_norm = 5.0;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double momentum = 0.9;
  double layer_decay = 1;
  std::optional<double> head_lr;
  bool nesterov = false;

  static void fields(auto& self, auto&& field) {
    field("name", self.name, "The optimiser; SGD uses Nesterov momentum, and Muon leaves all but matrices to AdamW",
          {.one_of = {"adamw", "sgd", "muon", "lamb"}});
    field("lr", self.lr, "Peak learning rate, reached when warm-up ends", {.above = 0});
    field("head_lr", self.head_lr, "Peak learning rate of the head, also on a frozen backbone; unset, optimizer.lr",
          {.above = 0});
    field("lr_reference_batch", self.lr_reference_batch,
          "All rates are multiplied by train.batch_size over this; unset, they are used as given", {.min = 1});
    field("layer_decay", self.layer_decay, "Each layer's rate is this share of the next one's; the head has the whole",
          {.above = 0, .max = 1});
    field("weight_decay", self.weight_decay, "Decay of the weight matrices", {.min = 0});
    field("decay_embeddings", self.decay_embeddings,
          "Also decay position embeddings, tokens and per-channel vectors, as new-vrwkv does", {});
    field("clip_norm", self.clip_norm, "Largest global gradient norm; unset turns clipping off", {.above = 0});
    field("betas", self.betas, "Decay of Adam's first and second moments; under Muon, 0.9,0.95 if left out",
          {.min = 0, .below = 1});
    field("eps", self.eps, "Added to the root of the second moment; if left out, 1e-7 under Muon and 1e-6 under LAMB",
          {.min = 1e-30});
    field("momentum", self.momentum, "SGD and Muon: momentum; under Muon, 0.95 if left out", {.min = 0, .below = 1});
    field("nesterov", self.nesterov, "Muon: use Nesterov momentum, as timm's nmuon does", {});
  }
};

struct ScheduleSettings {
  std::string name = "cosine";
  double warmup_epochs = 20;
  double warmup_lr = 5e-7;
  double min_lr = 5e-6;
  bool warmup_prefix = true;
  double decay_epochs = 30;
  std::vector<double> milestones;
  double decay_rate = 0.1;

  static void fields(auto& self, auto&& field) {
    field("name", self.name, "How the rate falls after warm-up", {.one_of = {"cosine", "linear", "step", "multistep"}});
    field("warmup_epochs", self.warmup_epochs, "Length of the linear warm-up; may be a fraction",
          {.min = 0, .max = 1e6});
    field("warmup_lr", self.warmup_lr, "Rate of the first update of warm-up", {.min = 0});
    field("min_lr", self.min_lr, "cosine: the final rate", {.min = 0});
    field("warmup_prefix", self.warmup_prefix, "cosine: start the curve after warm-up, not at the first update", {});
    field("decay_epochs", self.decay_epochs, "step: epochs between drops", {.above = 0});
    field("milestones", self.milestones, "multistep: the epochs at which the rate drops", {.min = 0});
    field("decay_rate", self.decay_rate, "step and multistep: factor of each drop", {.above = 0, .max = 1});
  }
};

struct TrainSettings {
  std::int64_t epochs = 300;
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> stop_after;
  std::int64_t batch_size = 1024;
  std::optional<std::int64_t> micro_batch;
  std::string precision = "auto";
  std::int64_t seed = 0;
  double label_smoothing = 0.1;
  std::optional<double> ema_decay = 0.9999;
  std::int64_t max_skipped = 5;
  std::optional<std::int64_t> checkpoint_every = 1000;
  std::int64_t keep_checkpoints = 3;
  std::int64_t log_every = 10;
  bool tf32 = false;
  std::optional<ByteSize> memory_limit;
  std::optional<std::int64_t> recompute;
  bool freeze_backbone = false;
  std::int64_t start_epoch = 0;
  std::optional<std::filesystem::path> resume_from;
  std::optional<std::int64_t> keep_activations;
  std::string loss = "cross_entropy";
  bool progressive = false;
  std::vector<double> progressive_sides;

  static void fields(auto& self, auto&& field) {
    field("epochs", self.epochs, "Length of the run", {.min = 1, .max = 1e6});
    field("steps", self.steps, "Length of the run in full-size updates; wins over train.epochs",
          {.min = 1, .max = 1e12});
    field("progressive", self.progressive,
          "Begin with small images and let them grow; the run's length is then a budget of full-size compute", {});
    field("progressive_sides", self.progressive_sides,
          "The share of model.image_size in each stage of equal compute; if empty, EfficientTrain++'s",
          {.above = 0, .max = 1});
    field("stop_after", self.stop_after, "Save and exit after this update, leaving the schedule as it is",
          {.min = 1, .neutral = true});
    field("start_epoch", self.start_epoch, "A new run begins this many epochs into its schedule",
          {.min = 0, .max = 1e6, .neutral = true});
    field("resume_from", self.resume_from,
          "A .pth checkpoint of new-vrwkv, from whose weights, optimiser and epoch a new run goes on",
          {.neutral = true});
    field("batch_size", self.batch_size, "Images per update, over all ranks", {.min = 1, .max = 1e6});
    field("micro_batch", self.micro_batch, "Most images per forward pass on one rank; lower it to save memory",
          {.min = 1, .unset = "auto", .neutral = true});
    field("precision", self.precision,
          "Type of the matrix products; auto is fp32 on the CPU, bf16 on a GPU, and fp16 before sm_80",
          {.one_of = {"auto", "fp32", "bf16", "fp16"}});
    field("seed", self.seed, "Decides initial weights, sample order, augmentation and drop path", {.min = 0});
    field("freeze_backbone", self.freeze_backbone, "Train the head alone", {});
    field("loss", self.loss, "Cross-entropy, or binary cross-entropy, which several labels for an image always get",
          {.one_of = {"cross_entropy", "bce"}});
    field("label_smoothing", self.label_smoothing, "Share of a target that is spread over all classes",
          {.min = 0, .below = 1});
    field("ema_decay", self.ema_decay, "Decay of the moving average of the weights; unset turns it off",
          {.min = 0, .below = 1});
    field("max_skipped", self.max_skipped, "Stop after this many updates in a row with a non-finite gradient",
          {.min = 1, .neutral = true});
    field("checkpoint_every", self.checkpoint_every,
          "Full-size updates between checkpoints, besides one after each epoch", {.min = 1, .neutral = true});
    field("keep_checkpoints", self.keep_checkpoints,
          "Recent checkpoints to keep, besides the best; with 1, a finished run's best keeps only its weights",
          {.min = 1, .neutral = true});
    field("log_every", self.log_every,
          "Updates between lines of metrics.jsonl; fewer in a short run, unless you set it",
          {.min = 1, .neutral = true});
    field("tf32", self.tf32, "GPUs from sm_80 on: multiply fp32 matrices faster, with 10 bits of mantissa", {});
    field("memory_limit", self.memory_limit, "Most memory for each rank, such as 4GiB; unset, what the device has free",
          {.neutral = true});
    field("recompute", self.recompute,
          "Layers that backward computes again, to save memory; auto is as few as the memory allows",
          {.min = 0, .max = 1024, .unset = "auto", .neutral = true});
    field("keep_activations", self.keep_activations,
          "Most RWKV layers that keep all their activations, where memory allows, so that backward repeats nothing",
          {.min = 0, .max = 1024, .unset = "auto", .neutral = true});
  }
};

struct LaunchSettings {
  std::string devices = "auto";
  std::optional<std::int64_t> threads;
  std::string kernels = "auto";
  double kernel_timeout = 60;
  std::optional<std::int64_t> ranks;
  std::int64_t nodes = 1;
  std::optional<std::int64_t> node_rank;
  std::optional<std::string> master;
  double timeout = 300;
  std::int64_t max_restarts = 0;
  std::optional<std::string> compression;
  bool standalone = false;

  static void fields(auto& self, auto&& field) {
    field("devices", self.devices, "cpu, or a list of GPUs such as 0,2; auto is all visible GPUs, else the CPU",
          {.neutral = true});
    field("threads", self.threads, "Compute threads in each rank; auto is its share of the cores, or 1 with a GPU",
          {.min = 1, .max = 1024, .unset = "auto", .neutral = true});
    field("kernels", self.kernels, "Scan kernels on a GPU; auto is the fastest that passes its check",
          {.one_of = {"auto", "chunked", "recurrent"}, .neutral = true});
    field("kernel_timeout", self.kernel_timeout, "Seconds after which a GPU kernel has hung in its check",
          {.min = 1, .max = 1e6, .neutral = true});
    field("ranks", self.ranks, "Processes on this machine; auto is one per GPU, or one on the CPU",
          {.min = 1, .max = 256, .unset = "auto", .neutral = true});
    field("nodes", self.nodes, "Machines in the job", {.min = 1, .max = 4096, .neutral = true});
    field("node_rank", self.node_rank, "This machine's number, from 0; only machine 0 may leave it unset",
          {.min = 0, .max = 4095, .neutral = true});
    field("master", self.master, "HOST:PORT of machine 0, where several machines meet", {.neutral = true});
    field("timeout", self.timeout,
          "Seconds without progress before a rank or its GPU counts as stuck, or a machine as absent",
          {.min = 1, .max = 1e6, .neutral = true});
    field("max_restarts", self.max_restarts, "Restarts from the last checkpoint after a rank dies or is stuck",
          {.min = 0, .max = 1e6, .neutral = true});
    field("compression", self.compression, "Type in which gradients travel between ranks; unset, fp32",
          {.one_of = {"bf16", "fp16"}});
    field("standalone", self.standalone, "Be a job of its own, even as a task of srun, mpirun or torchrun",
          {.neutral = true});
  }
};

struct DistillSettings {
  std::optional<std::filesystem::path> teacher;
  bool from_best = false;
  bool from_ema = false;
  std::string method = "features";
  double token_weight = 1;
  double feature_weight = 1;
  double patch_weight = 1;
  double mask_share = 0.5;
  std::array<double, 2> mask_ratio{0.5, 0.5};
  std::optional<double> temperature;
  double label_weight = 0;

  static void fields(auto& self, auto&& field) {
    field("teacher", self.teacher, "Weights to learn from, in any form of model.weights; unset, the run learns labels",
          {.neutral = true});
    field("from_best", self.from_best, "Take the teacher's best checkpoint, as --best does", {.neutral = true});
    field("from_ema", self.from_ema, "Take the teacher's moving average, as --ema does", {.neutral = true});
    field("method", self.method, "What the student matches: the teacher's tokens, or its logits",
          {.one_of = {"features", "logits"}});
    field("token_weight", self.token_weight, "features: weight of the loss on the class token", {.min = 0, .max = 1e6});
    field("feature_weight", self.feature_weight, "features: weight of the loss on all tokens", {.min = 0, .max = 1e6});
    field("patch_weight", self.patch_weight, "features: weight of the loss on masked patches", {.min = 0, .max = 1e6});
    field("mask_share", self.mask_share, "features: share of the batch that the student also sees masked",
          {.min = 0, .max = 1});
    field("mask_ratio", self.mask_ratio, "features: least and greatest share of an image's patches that is masked",
          {.min = 0, .max = 1});
    field("temperature", self.temperature,
          "logits: match the probabilities at this temperature; unset, the logits by mean squared error",
          {.min = 1e-3, .max = 1e3});
    field("label_weight", self.label_weight, "logits: share of the loss that is cross-entropy with the labels",
          {.min = 0, .max = 1});
  }
};

struct ProbeSettings {
  std::int64_t neighbours = 20;
  double temperature = 0.07;
  std::optional<std::int64_t> images_in_run = 50000;
  std::int64_t epochs = 10;
  std::int64_t batch_size = 512;

  static void fields(auto& self, auto&& field) {
    field("neighbours", self.neighbours, "kNN: training images that vote", {.min = 1, .max = 4096, .neutral = true});
    field("temperature", self.temperature, "kNN: a vote weighs exp(cosine / this)",
          {.min = 1e-3, .max = 1e3, .neutral = true});
    field("images_in_run", self.images_in_run,
          "kNN after each epoch of a distillation: most training images to search; unset, all",
          {.min = 1, .neutral = true});
    field("epochs", self.epochs, "Linear probe: passes over the training images",
          {.min = 1, .max = 1e6, .neutral = true});
    field("batch_size", self.batch_size, "Linear probe: images per update, over all ranks",
          {.min = 1, .max = 1e6, .neutral = true});
  }
};

struct Settings {
  std::optional<std::filesystem::path> output;
  ModelSettings model;
  DataSettings data;
  AugmentSettings augment;
  OptimizerSettings optimizer;
  ScheduleSettings schedule;
  TrainSettings train;
  LaunchSettings launch;
  DistillSettings distill;
  ProbeSettings probe;

  static void fields(auto& self, auto&& field) {
    field("output", self.output, "The run folder; unset, runs/ and the name of the config", {.neutral = true});
  }

  static void sections(auto& self, auto&& section) {
    section("model", self.model);
    section("data", self.data);
    section("augment", self.augment);
    section("optimizer", self.optimizer);
    section("schedule", self.schedule);
    section("train", self.train);
    section("launch", self.launch);
    section("distill", self.distill);
    section("probe", self.probe);
  }
};

/// A setting that cannot be used. The message reads: "<file and line>: <key> <cause>", then the fix.
struct SettingProblem {
  std::string key;
  std::string cause;
  std::string fix;
};

}  // namespace keel
