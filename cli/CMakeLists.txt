# The command is in two parts. The hot one reads files and computes; the cold one parses flags and writes reports, and
# is not worth optimising. Most of a file's time goes to the headers, so a part is compiled as one file, unless there
# are cores to spare. The Python module has both parts too; only what belongs to a process of its own is apart.
set(own_sources main.cpp process.cpp terminal.cpp)
set(hot_sources cpu_trainer.cpp partition_commands.cpp pretrain_commands.cpp store_commands.cpp)
file(GLOB cold_sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp)
list(REMOVE_ITEM cold_sources ${hot_sources} ${own_sources} no_cuda.cpp)
capsule_require(CLI11 CLI11::CLI11)

add_library(capsule_command_settings INTERFACE)
target_link_libraries(capsule_command_settings
                      INTERFACE capsule_program_settings capsule_program_engine CLI11::CLI11
                                $<TARGET_NAME_IF_EXISTS:capsule::mpi> ${CMAKE_DL_LIBS})
target_compile_definitions(capsule_command_settings INTERFACE "CAPSULE_VERSION=\"${PROJECT_VERSION}\"")

set(parts capsule_command_cold)
if(CAPSULE_QUICK) # Neither part is optimised.
  add_library(capsule_command_cold OBJECT ${cold_sources} ${hot_sources})
else()
  add_library(capsule_command_hot OBJECT ${hot_sources}) # It takes longer, and so is started first.
  set_target_properties(capsule_command_hot PROPERTIES UNITY_BUILD ${capsule_joins_files} UNITY_BUILD_BATCH_SIZE 0)
  # The engine has the loops that -O3 speeds up. Most of this part is the readers' checks and messages, and GCC, which
  # inlines what pays best first, would go on to inline those until the file had grown by 40%.
  set(options -O2 $<$<CXX_COMPILER_ID:GNU>:--param=inline-unit-growth=15>)
  target_compile_options(capsule_command_hot PRIVATE "$<$<CONFIG:Release>:${options}>")
  list(PREPEND parts capsule_command_hot)
  add_library(capsule_command_cold OBJECT ${cold_sources})
  target_compile_options(capsule_command_cold PRIVATE -O0)
endif()
set_target_properties(capsule_command_cold PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

if(TARGET capsule_cuda_settings)
  add_library(capsule_command_cuda OBJECT cuda_trainer.cu)
  target_link_libraries(capsule_command_cuda PRIVATE capsule_cuda_settings)
else()
  add_library(capsule_command_cuda OBJECT no_cuda.cpp)
endif()
list(INSERT parts -1 capsule_command_cuda)
add_library(capsule_command_main OBJECT ${own_sources})
set_target_properties(capsule_command_main PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(capsule_command_main PRIVATE -O0)

# Of an inline function, the linker takes the first copy, so the cold part comes last.
list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
capsule_add_program(capsule_command FILE bin/capsule SOURCES ${objects} $<TARGET_OBJECTS:capsule_command_main>
                    LIBRARIES capsule_command_settings $<TARGET_NAME_IF_EXISTS:capsule_cuda_settings>)
set(capsule_command_objects ${objects} PARENT_SCOPE)
foreach(part IN LISTS parts ITEMS capsule_command_main)
  target_link_libraries(${part} PRIVATE capsule_command_settings)
endforeach()
