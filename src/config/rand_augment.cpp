#include "config/rand_augment.h"

#include <spdlog/fmt/fmt.h>

#include <cmath>
#include <vector>

#include "config/value.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel::config {
namespace {

/// Reads one of the parts between dashes. Returns false if it is not known, or out of range.
bool read_policy_part(const std::string& part, RandAugmentPolicy& policy) {
  constexpr double kMost = 100;  // of operations, and of a magnitude
  const std::size_t digits = part.find_first_of("0123456789.");
  if (digits == std::string::npos) return false;
  const std::string name = part.substr(0, digits);
  const double value = parse_number(part.substr(digits)).value_or(-1);
  if (value < 0 || (name != "mstd" && value > kMost)) return false;
  if (name == "m") {
    policy.magnitude = value;
  } else if (name == "mstd") {
    policy.deviation = value;
  } else if (name == "mmax" && value > 0) {
    policy.most = value;
  } else if (name == "n" && value == std::floor(value)) {
    policy.count = static_cast<std::int64_t>(value);
  } else if (name == "p" && value <= 1) {
    policy.chance = value;
  } else if (name == "inc" && value == 1) {  // timm takes inc0 for inc1
    policy.increasing = true;
  } else {
    return false;
  }
  return true;
}

}  // namespace

std::optional<RandAugmentPolicy> rand_augment_of(const AugmentSettings& augment, std::string_view place) {
  if (!augment.rand_augment) return std::nullopt;
  const std::string& text = *augment.rand_augment;
  const auto refusal = [&](const std::string& why) {
    return InputError(fmt::format("{}augment.rand_augment is {}, {}.", place, excerpt(text), why),
                      "Write none, or rand and any of -m, -n and -mmax (each up to 100), -mstd, -p (up to 1) and "
                      "-inc1, as in rand-m9-mstd0.5-inc1.");
  };
  const std::vector<std::string> parts = split(lowercase(trim(text)), '-');
  if (parts.empty() || parts.front() != "rand") throw refusal("which is not a policy of RandAugment");
  RandAugmentPolicy policy;
  for (std::size_t i = 1; i < parts.size(); ++i) {
    if (read_policy_part(parts[i], policy)) continue;
    throw refusal(fmt::format("in which {} is not known or out of range", excerpt(parts[i])));
  }
  return policy;
}

}  // namespace keel::config
