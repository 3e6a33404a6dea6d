gateway_sources += files(
  'csi/controller.c',
  'csi/intent.c',
  'csi/records.c',
  'csi/render.c',
  'csi/request.c',
  'csi/rights.c',
  'csi/worker.c',
  'host/intent.c',
  'host/place.c',
  'host/records.c',
  'host/request.c',
  'host/worker.c',
)
