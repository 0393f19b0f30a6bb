"""Tables and arrays that may be larger than memory.

A step that treats each row by itself reads `iter_batches` and writes to `spill`. A step that needs every row at once
collects only a few columns, as integers or categories, and puts its result back with `attach_columns`.

Anything that fits in one batch stays in memory. The temporary files have no names, so the operating system frees them
when they are no longer used, even if the process is killed. Their `scratch` folder should be in the workspace, because
the system's temporary folder, which None stands for, is often small or held in memory.
"""
