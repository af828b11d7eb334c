// What a run says of itself before its first update.
#pragma once

#include "train/forecast.h"
#include "train/timetable.h"

namespace keel::train {

/// Its teacher, data, augmentation, batch, memory and rate. `teacher` is null in a run without one.
void log_briefing(const Forecast& memory, const Lesson& lesson, const Teacher* teacher, const Timetable& timetable,
                  const dist::Group& group);

}  // namespace keel::train
