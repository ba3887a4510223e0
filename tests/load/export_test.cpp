#include <doctest/doctest.h>

#include <capsule/device/cpu.hpp>

#include "load/export_suite.hpp"

namespace capsule::test {

TEST_CASE_TEMPLATE_INVOKE(export_case, Cpu);

}  // namespace capsule::test
