#include "core/system/platform.h"

#include <gtest/gtest.h>

namespace keel::test {
namespace {

TEST(Architectures, AreReadFromAListAndFromNvccsFlags) {
  EXPECT_EQ(Architectures::parse("7.5 9.0a;12.0+PTX").text(), "sm_75, sm_90, sm_120, PTX 120");
  EXPECT_EQ(
      Architectures::parse("-gencode;arch=compute_75,code=sm_75;-gencode;arch=compute_120,code=compute_120").text(),
      "sm_75, PTX 120");
}

TEST(Architectures, GiveACardTheCodeThatTheDriverWould) {
  const Architectures built = Architectures::parse("7.5+PTX 8.0 8.9 12.0+PTX");
  EXPECT_EQ(built.code_for(86, true), 80);
  EXPECT_EQ(built.code_for(89, true), 89);
  EXPECT_EQ(built.code_for(90, true), 75);
  EXPECT_EQ(built.code_for(130, true), 120);
  EXPECT_EQ(built.code_for(90, false), std::nullopt);
  EXPECT_EQ(built.code_for(70, true), std::nullopt);
  EXPECT_EQ(Architectures().code_for(70, false), 70);
}

}  // namespace
}  // namespace keel::test
