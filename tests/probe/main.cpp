// Shows benchmarks/pixels.py what the data layer computes and draws. Each request is a line of JSON on the standard
// input, and so is each answer on the standard output. The pixels of an image follow the line that gives its size.

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "config/config.h"
#include "data/transforms/mixup.h"
#include "data/transforms/rand_augment.h"
#include "data/transforms/random_erasing.h"
#include "data/transforms/transform.h"

namespace keel::data {
namespace {

using nlohmann::json;

ImageSize size_in(const json& request) { return {.height = request.at("height"), .width = request.at("width")}; }

Operation operation_in(const json& request) {
  const auto* name = std::ranges::find(kOperationNames, request.at("operation").get<std::string>());
  if (name == kOperationNames.end()) throw std::invalid_argument("there is no such operation");
  return static_cast<Operation>(name - kOperationNames.begin());
}

Image receive_image(const json& request) {
  Image image(size_in(request));
  std::cin.read(reinterpret_cast<char*>(image.pixels.data()), std::ssize(image.pixels));
  return image;
}

void send_image(const Image& image) {
  std::cout << json{{"height", image.size.height}, {"width", image.size.width}} << '\n';
  std::cout.write(reinterpret_cast<const char*>(image.pixels.data()), std::ssize(image.pixels));
}

json describe(const Box& box) { return {box.top, box.left, box.size.height, box.size.width}; }

json describe(const Erasure& erasure) { return describe(erasure.box); }

json describe(const AugmentOp& op) {
  return {kOperationNames.at(static_cast<std::size_t>(op.operation)), op.argument, op.filter == Filter::kBicubic};
}

template <class T>
json describe(const std::vector<T>& items) {
  json list = json::array();
  for (const T& item : items) list.push_back(describe(item));
  return list;
}

json draw(const json& request, const AugmentSettings& augment, std::uint64_t seed) {
  const std::string what = request.at("what");
  if (what == "edits") {
    const auto policy = config::rand_augment_of(augment);
    return describe(policy ? draw_rand_augment(*policy, std::nullopt, seed)
                           : draw_colour_jitter(augment.color_jitter, seed));
  }
  if (what == "erasing") return describe(draw_erasures(size_in(request), augment, seed));
  if (what == "mix") {
    const Mix mix = draw_mix(size_in(request), augment, seed);
    return {1 - mix.partner_share, mix.box ? describe(*mix.box) : json()};
  }
  Random random(Purpose::kAugment, seed);
  return describe(random_crop(size_in(request), augment, random));
}

const DecodeOptions kAsPillow{.upright = false, .blends_alpha = false};

void answer(const json& request) {
  const std::string action = request.at("action");
  if (action == "decode") return send_image(open_image(request.at("file").get<std::string>(), kAsPillow).pixels());
  if (action == "edit") {
    const AugmentOp op{.operation = operation_in(request),
                       .argument = request.at("argument"),
                       .filter = request.at("bicubic") ? Filter::kBicubic : Filter::kBilinear};
    return send_image(apply_op(receive_image(request), op, request.at("fill")));
  }
  if (action == "arguments") {
    const auto argument = [&](bool negative) {
      return argument_at(operation_in(request), request.at("magnitude"), request.at("increasing"), negative);
    };
    std::cout << json{argument(false), argument(true)} << '\n';
    return;
  }
  const config::Config config({}, request.at("settings"));
  if (action == "evaluate") {
    Settings settings = config.settings();
    settings.data.exif = kAsPillow.upright;
    return send_image(Transform::for_evaluation(settings)(open_image(request.at("file").get<std::string>()), 0));
  }
  json draws = json::array();
  for (std::uint64_t seed = 0; seed < request.at("count"); ++seed) {
    draws.push_back(draw(request, config.settings().augment, make_key(request.at("seed").get<std::int64_t>(), seed)));
  }
  std::cout << draws << '\n';
}

}  // namespace
}  // namespace keel::data

int main() {
  try {
    for (std::string line; std::getline(std::cin, line); std::cout.flush()) {
      keel::data::answer(nlohmann::json::parse(line));
    }
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
