// Uses capsule::capsule alone. With second_unit.cpp, it shows that the headers define nothing twice.
#include <capsule/capsule.hpp>

#if defined(EXPECT_OWN_FMT) && !defined(FMT_HEADER_ONLY)
#error "capsule::capsule does not use the parent project's fmt"
#endif
#if defined(ZLIB_VERSION) || defined(NLOHMANN_JSON_VERSION_MAJOR) || defined(CAPSULE_HAS_URING)
#error "capsule::capsule brings in a component"
#endif

bool dependencies_work();

int main() {
  capsule::Pipeline sizes{[](capsule::Emit<const char*>& emit) { emit("2KiB"); },
                          [](const char* text) { return capsule::parse_size(text); }};
  return sizes.next() == 2048U && dependencies_work() ? 0 : 1;
}
