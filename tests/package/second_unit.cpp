// Calls into each library that capsule::capsule links.
#include <cblas.h>

#include <capsule/capsule.hpp>

bool dependencies_work() {
  return capsule::format_size(2048) == "2KiB" && capsule::detail::hash("a") != capsule::detail::hash("b") &&
         openblas_get_num_threads() > 0;
}
