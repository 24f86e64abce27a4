// The fixtures of the tests that every back end must pass. Each program that links shared_suite_test.cc
// defines SetUp() for its own kinds of store, and instantiates both suites with their names.
#pragma once

#include <gtest/gtest.h>

#include "pulsepack/store.h"

namespace pulsepack::test {

class StoreReading : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  // The folders and servers that must outlive the store.
  std::shared_ptr<void> surroundings;
  std::shared_ptr<Store> store;
  // Puts objects where `store` reads them. It is `store` itself, unless that is read-only.
  std::shared_ptr<Store> writer;
  // Another client of the same objects. Without one, racing writers share `store`.
  std::function<std::shared_ptr<Store>()> open_again;
};

class StoreWriting : public StoreReading {};

inline constexpr auto kNamedByKind = [](const auto& kind) { return kind.param; };

}  // namespace pulsepack::test
