gateway_sources += files(
  'disk_space.c',
  'log.c',
  'log_file.c',
  'log_line.c',
  'recording/cast.c',
  'recording/disk.c',
  'recording/gather.c',
  'recording/lane.c',
  'recording/recorder.c',
  'recording/retention.c',
  'recording/segment.c',
  'recording/upkeep.c',
)
