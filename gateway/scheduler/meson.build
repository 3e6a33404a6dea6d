gateway_sources += files(
  'csi_claims.c',
  'csi_plugins.c',
  'liveness.c',
  'loads.c',
  'node_leftovers.c',
  'placement.c',
  'plan.c',
  'plan_allocs.c',
  'scheduler.c',
  'submit.c',
  'volumes.c',
)
