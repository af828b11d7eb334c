// The `main` of the test programs.
#include <gmock/gmock.h>

int main(int argc, char** argv) {
  constexpr int kAllSkipped = 77;  // as tests/register_suites.cmake tells CTest
  testing::InitGoogleMock(&argc, argv);
  const int status = RUN_ALL_TESTS();
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  return status == 0 && tests.skipped_test_count() > 0 && tests.successful_test_count() == 0 ? kAllSkipped : status;
}
