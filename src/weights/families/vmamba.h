// Tells the VMambas that Keel has from the other functions that VMamba's code can build.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "keel/weights.h"
#include "weights/families/entries.h"

namespace keel::weights {

/// What a value of MODEL.VSSM.SSM_FORWARDTYPE means. Most of its names only choose among kernels.
struct ForwardType {
  /// Nothing for a type that is another function, or none at all.
  static std::optional<ForwardType> named(const std::string& name);

  static constexpr std::string_view kKnown = "v0, v0seq, and v01 to v05 or v1 to v4 with or without _noz";

  /// It ignores the settings of the convolution, the activation and the initial values.
  bool is_vanilla = false;
  bool has_gate = true;
};

/// Throws InputError if the tensors, which have today's keys, show a variant that Keel does not have.
void refuse_other_vmambas(const Weights& weights);

/// Reads what the tensors do not show from MODEL.VSSM of a checkpoint's config. Throws InputError.
void read_vmamba_config(Entries config, Recognised& found);

}  // namespace keel::weights
