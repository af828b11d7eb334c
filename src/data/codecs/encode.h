// Pixels as the bytes of an image file. Both throw InputError if the format cannot hold so many.
#pragma once

#include <string>

#include "data/image.h"

namespace keel::data {

std::string encode_png(const Image& image);
/// `quality` is from 1 to 100.
std::string encode_jpeg(const Image& image, int quality);

}  // namespace keel::data
