node_sources += files(
  'sync.c',
  'uplink.c',
)
