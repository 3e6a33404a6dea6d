gateway_sources += files(
  'csi/intent.c',
  'csi/records.c',
  'csi/rights.c',
  'csi/worker.c',
  'host/intent.c',
  'host/records.c',
  'host/worker.c',
)
