gateway_sources += files(
  'disk_space.c',
  'log.c',
  'log_file.c',
  'recording/cast.c',
  'recording/disk.c',
  'recording/gather.c',
  'recording/maintenance.c',
  'recording/recorder.c',
  'recording/retention.c',
  'recording/segment.c',
  'recording/work_queue.c',
)
