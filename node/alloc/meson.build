node_sources += files(
  'alloc_runner.c',
  'checks/checks.c',
  'checks/probe.c',
  'collector.c',
  'csi_claims.c',
  'fingerprint.c',
  'preparation.c',
  'runner.c',
  'task_history.c',
  'task_runner.c',
  'volume_mounts.c',
)
