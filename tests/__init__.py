from curation.runtime import cpu

cpu.limit_array_threads()  # as the commands do
