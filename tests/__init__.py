import os

# pytest runs a process per core, and their thread pools would compete.
os.environ.setdefault("OMP_NUM_THREADS", "1")
