node_sources += files(
  'alloc_stats.c',
  'calls.c',
  'csi.c',
  'exec.c',
  'files.c',
  'lifecycle.c',
  'logs.c',
  'node_stats.c',
  'reader.c',
  'volumes.c',
)
