// Fits the process to what it was started with: closed standard streams, and limits on its address space.
#pragma once

#include <exception>
#include <string>

namespace cli {

/// The first thing that main() does.
void settle_process();

/// What to tell the user. If it is about memory or threads, it names the limit that the process runs under.
std::string message_of(const std::exception& error);

}  // namespace cli
