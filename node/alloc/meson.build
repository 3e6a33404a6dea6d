node_sources += files(
  'alloc_runner.c',
  'checks/checks.c',
  'checks/probe.c',
  'collector.c',
  'fingerprint.c',
  'network.c',
  'runner.c',
)
