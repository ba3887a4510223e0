# Apache Arrow's Parquet library: as a system or conda has it, or in pyarrow's folder, which Parquet_ROOT then names.
# There the libraries have only their versioned names, and Parquet_IN_WHEEL is set.

include(FindPackageHandleStandardArgs)
find_path(Parquet_INCLUDE_DIR parquet/arrow/reader.h)
foreach(capsule_arrow_part parquet arrow)
  file(GLOB capsule_arrow_names RELATIVE "${Parquet_INCLUDE_DIR}/.." "${Parquet_INCLUDE_DIR}/../lib${capsule_arrow_part}.so.*")
  find_library(Parquet_${capsule_arrow_part}_LIBRARY NAMES ${capsule_arrow_names} ${capsule_arrow_part}
               HINTS "${Parquet_INCLUDE_DIR}/..")
endforeach()
mark_as_advanced(Parquet_INCLUDE_DIR Parquet_parquet_LIBRARY Parquet_arrow_LIBRARY)
find_package_handle_standard_args(Parquet REQUIRED_VARS Parquet_parquet_LIBRARY Parquet_arrow_LIBRARY Parquet_INCLUDE_DIR)
if(NOT Parquet_FOUND OR TARGET Parquet::parquet_shared)
  return()
endif()

add_library(Parquet::parquet_shared SHARED IMPORTED)
set_target_properties(Parquet::parquet_shared PROPERTIES IMPORTED_LOCATION "${Parquet_parquet_LIBRARY}"
                                                         INTERFACE_INCLUDE_DIRECTORIES "${Parquet_INCLUDE_DIR}"
                                                         INTERFACE_LINK_LIBRARIES "${Parquet_arrow_LIBRARY}")
if(capsule_arrow_names)
  set(Parquet_IN_WHEEL ON CACHE INTERNAL "")
endif()
