// Runs the shared store suite against a Python object, through the class that the package itself uses.
#include <nanobind/stl/function.h>

#include "store/shared_suite.h"
#include "support.h"

namespace pulsepack::test {
namespace {

// Gives the location of an empty store object, and keeps that object alive.
const std::function<std::string()>* new_location = nullptr;

INSTANTIATE_TEST_SUITE_P(, StoreReading, testing::Values("object"), kNamedByKind);
INSTANTIATE_TEST_SUITE_P(, StoreWriting, testing::Values("object"), kNamedByKind);

// The names of the tests, each with whether it passed. GoogleTest prints the failures.
std::map<std::string, bool> run_suite(const std::function<std::string()>& make_location) {
  new_location = &make_location;
  testing::InitGoogleTest();
  {
    // The racing writers' threads need the GIL too.
    const python::GilReleased released;
    std::ignore = RUN_ALL_TESTS();
  }
  std::map<std::string, bool> outcomes;
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  for (int suite = 0; suite < tests.total_test_suite_count(); ++suite) {
    for (int index = 0; index < tests.GetTestSuite(suite)->total_test_count(); ++index) {
      const testing::TestInfo& test = *tests.GetTestSuite(suite)->GetTestInfo(index);
      outcomes[test.name()] = test.should_run() && test.result()->Passed();
    }
  }
  return outcomes;
}

}  // namespace

void StoreReading::SetUp() { writer = store = python::open_object_store((*new_location)(), {}); }

}  // namespace pulsepack::test

NB_MODULE(store_suite, module) { module.def("run", pulsepack::test::run_suite); }
