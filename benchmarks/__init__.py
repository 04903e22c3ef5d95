"""Speed and accuracy benchmarks. Importing the package limits the array libraries' threads, as the CLI does."""

from curation.runtime import cpu

cpu.limit_array_threads()
