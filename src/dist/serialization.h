// The bytes in which processes send each other their failures, heartbeats and placements.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

#include "core/failure.h"
#include "dist/launch/placement.h"
#include "dist/watchdog/heartbeat.h"

namespace keel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failure, cause, fix, status, is_transient, note_for_restart)

namespace dist {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stage, phase, update, collectives)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Heartbeat, host, pid, device, phase, update, writes, ticks, collectives, beats,
                                   gpu_beats, gpu_stage, broken_link, output, log)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankPlacement, host, pid, device, gpu_uuid, gpus, machine, affinity, address,
                                   program, subject)

using Bytes = std::vector<std::uint8_t>;

// CBOR keeps every bit of a number, and text that is not UTF-8.
inline Bytes encode(const nlohmann::json& message) { return nlohmann::json::to_cbor(message); }
inline nlohmann::json decode(std::span<const std::uint8_t> bytes) {
  return nlohmann::json::from_cbor(bytes.begin(), bytes.end());
}

}  // namespace dist
}  // namespace keel
