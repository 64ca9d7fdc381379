"""A small DSL for kernels: Python that emits LLVM IR. The only importer of llvmlite."""
