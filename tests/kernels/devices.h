// The devices, instruction sets and thread counts that tests run on.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>

#include "kernels/device.h"

namespace oarlock::kernels {

// Calls `body` with Highway held to each instruction set that this CPU has, the best first.
void ForEachInstructionSet(const std::function<void()>& body);

class DeviceTest : public ::testing::Test {
 protected:
  // For SetUp; `kind` is "cpu" or "cuda". With no GPU the test is skipped, or fails if
  // OARLOCK_REQUIRE_GPU is set.
  void Open(const std::string& kind);

  // Calls `body` with each device of that kind: a CPU on several threads, and on one with each
  // instruction set. They fill outputs and workspaces with NaN before a kernel runs, and fail the
  // test if it writes past the end of one.
  void ForEachDevice(const std::function<void(Device&)>& body);

 private:
  DeviceChoice choice_ = DeviceChoice::kCpu;
  std::unique_ptr<Device> device_;
};

}  // namespace oarlock::kernels
