"""Native code through LLVM, and the runtime that calls it."""
