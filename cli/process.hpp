// Fits the process to what it was started with: closed standard streams, and limits on its address space.
#pragma once

namespace cli {

/// The first thing that main() does.
void settle_process();

}  // namespace cli
